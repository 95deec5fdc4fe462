import re
import signal
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.support.nginx import nginx_with_tls
from tests.support.services import JOBS, Process, command

pytestmark = pytest.mark.slow

JOB = "JOB-000001"
THREE = [{"input": word} for word in ("one", "two", "fail")]


def test_eight_tabs_all_stay_live_and_all_end_with_the_session(visit, service, client, gate):
    client.submit("Echo", {"gate": gate.port}, requests=THREE, batch_size=1)
    gate.next()
    first = visit(service.url, f"jobs/{JOB}")
    tabs = [first, *(visit(service.url, f"jobs/{JOB}", beside=first) for _ in range(7))]
    tabs[-1].press("Pause")
    expect(tabs[-1].status).to_have_text("Stopping")
    gate.open()
    for tab in tabs:
        expect(tab.column("Requests", 2)).to_have_text(["Succeeded", "Pending", "Pending"])

    [cookie] = first.page.context.cookies()
    first.press("Sign out")
    for tab in tabs:
        expect(tab.field("Token")).to_be_visible()
        expect(tab.text(JOB)).to_have_count(0)
    old_cookie = {"Authorization": "", "Cookie": f"{cookie['name']}={cookie['value']}"}
    assert service.http.get("/v1/jobs", headers=old_cookie).status_code == 401
    first.sign_in()
    expect(tabs[-1].status).to_have_text("Paused")


def test_an_expired_session_takes_the_records_away_and_signing_in_brings_them_back(visit, serve):
    service = serve(at="2027-01-01T12:00:00Z")
    service.run("Echo", requests=THREE)
    tab = visit(service.url, service.access.sign_in_link("").removeprefix("/#/"), token=None)
    expect(tab.link(JOB)).to_be_visible()
    expect(tab.page).to_have_url(f"{service.url}/#/")
    tab.open(f"jobs/{JOB}?request=3")
    expect(tab.field("Input")).to_have_value("fail")

    service.set_clock(timedelta(hours=13))
    expect(tab.text("Your session has ended.")).to_be_visible()
    expect(tab.page.locator("dialog, table")).to_have_count(0)
    tab.fill({"Token": "wrong"})
    tab.press("Sign in")
    expect(tab.text("The token is not known")).to_be_visible()
    expect(tab.button("Sign in")).to_be_enabled()
    tab.sign_in()
    expect(tab.field("Input")).to_have_value("fail")


def test_a_killed_or_frozen_service_shows_and_everything_catches_up_afterwards(visit, serve, gate):
    service = serve(Process, jobs=[JOBS])
    service.client.submit("Echo", {"gate": gate.port}, requests=THREE, batch_size=1)
    gate.next().release()
    gate.next()
    watching = visit(service.url, f"jobs/{JOB}")
    filtered, slid, moved = (visit(service.url, f"jobs/{JOB}", beside=watching) for _ in range(3))
    watching.press("Pause")
    for tab in (watching, filtered, slid, moved):
        expect(tab.status).to_have_text("Stopping")
        expect(tab.card("History")).to_contain_text("asked it to pause")

    service.stop(signal.SIGKILL)
    gate.open()
    expect(watching.text("This page shows how things were at")).to_be_visible()
    watching.press("Options…")
    expect(watching.dialog).to_contain_text("This page shows how things were at")
    watching.press("Close")
    watching.press("Abort")
    watching.press("Abort the job")
    expect(watching.text("It may or may not have done this")).to_be_visible()
    filtered.field("Request status").select_option("Succeeded")
    expect(filtered.rows("Requests")).to_have_count(0)
    slid.page.get_by_role("slider").press("Home")
    expect(slid.card("Progress")).to_have_count(0)
    moved.link("Overview").click()
    expect(moved.freshness).to_have_text("Not live")

    service.start()
    expect(watching.status).to_have_text("Paused")
    expect(watching.column("Threads", 2)).to_have_text(["Paused"])
    expect(watching.column("Threads", 7)).to_have_text(["2"])
    expect(filtered.column("Requests", 1)).to_have_text(["1"])
    expect(slid.status).to_have_text("New")
    expect(moved.column("Jobs", 3)).to_have_text(["Paused"])
    for tab in (filtered, slid, moved):
        expect(tab.text("does not answer")).to_have_count(0)
        tab.page.close()

    watching.page.clock.install()
    watching.wait_for_poll()
    service.process.send_signal(signal.SIGSTOP)
    try:
        for _ in range(2):  # The first jump starts a poll if none is on its way, and the second times it out.
            watching.page.clock.fast_forward(5000)
        expect(watching.freshness).to_have_text("Not live")
    finally:
        service.process.send_signal(signal.SIGCONT)
    expect(watching.freshness).to_have_text("Live")


def test_a_late_answer_is_dropped_and_a_failed_load_is_made_again(visit, service):
    service.run("Echo", requests=THREE)
    tab = visit(service.url, f"jobs/{JOB}")
    numbers, held = tab.column("Requests", 1), []
    expect(numbers).to_have_count(3)
    tab.page.route(re.compile("status=Failed"), lambda route: held.append(route))
    with tab.page.expect_request(re.compile("status=Failed")):
        tab.field("Request status").select_option("Failed")

    tab.page.route(re.compile("status=Succeeded"), lambda route: route.fulfill(status=502), times=1)
    tab.field("Request status").select_option("Succeeded")
    expect(tab.text("The proxy in front of it said 502.")).to_be_visible()
    expect(numbers).to_have_text(["1", "2"])
    held[0].continue_()
    tab.wait_for_poll()
    expect(numbers).to_have_text(["1", "2"])
    expect(tab.text("502")).to_have_count(0)


def test_slow_searches_in_many_tabs_take_turns(visit, service):
    service.run("Echo", requests=THREE)
    first, held = visit(service.url), []
    first.page.context.route(re.compile("search=one"), lambda route: held.append(route))
    with first.page.expect_request(re.compile("search=one")):
        first.open(f"jobs/{JOB}?search=one")
    second = visit(service.url, f"jobs/{JOB}?search=two", beside=first)
    expect(second.rows("Threads")).to_have_count(1)
    expect(second.card("Requests")).to_contain_text("Loading…")
    held[0].continue_()
    expect(second.column("Requests", 1)).to_have_text(["2"])


def test_after_a_restore_the_page_forgets_what_the_ledger_has(visit, service, client, tmp_path):
    client.submit("Echo", requests=THREE, start=False)
    assert command("backup", "copy", "--data-dir", service.folder, cwd=tmp_path).returncode == 0
    client.wait(client.start(JOB).id)
    tab = visit(service.url, f"jobs/{JOB}")
    expect(tab.card("History")).to_contain_text("now Completed")
    assert command("restore", "copy", "--data-dir", "restored", cwd=tmp_path).returncode == 0
    service.restart(data_dir=str(tmp_path / "restored"))
    expect(tab.fact("Progress", "Pending")).to_have_text("3")
    expect(tab.card("History")).to_contain_text("submitted Echo")
    expect(tab.card("History")).not_to_contain_text("now Completed")


def test_it_works_behind_nginx_with_tls_under_a_prefix(visit, service, tmp_path):
    (tmp_path / "work.csv").write_text("do,note\n" + f"ok,{'x' * 1000}\n" * 1100)  # By default nginx takes 1 MB.
    with nginx_with_tls(service.url) as url:
        tab = visit(url, "new?class=Echo", token=None)
        tab.sign_in()
        assert [cookie["secure"] for cookie in tab.page.context.cookies()] == [True]
        tab.field("File").set_input_files(tmp_path / "work.csv")
        tab.press("Submit")
        expect(tab.fact("Progress", "Succeeded")).to_have_text("1,100")
        with tab.page.expect_download() as download:
            tab.link("Results as JSONL").click()
        assert len(download.value.path().read_text().splitlines()) == 1100

        service.stop()
        expect(tab.page.locator("#outage")).to_contain_text("The proxy in front of it said 502.")
        service.start()
        expect(tab.freshness).to_have_text("Live")
        tab.press("Sign out")
        expect(tab.field("Token")).to_be_visible()

        requested = []
        tab.page.on("request", lambda request: requested.append(request.url))
        tab.page.goto(f"{url}/docs")  # The reference needs no token, and no other host.
        tab.text("/v1/jobs/{id}/abort").click()
        expect(tab.text("recorded. Needs the role operator.").first).to_be_visible()
        assert all(each.startswith(url) for each in requested)
