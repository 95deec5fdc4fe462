import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

JOB = "JOB-000001"
SCRIPT = "<script>document.title='broken'</script><img src=x onerror=alert(1)>"


def requests(*inputs):
    return [{"input": each} for each in inputs]


def test_a_job_from_its_file_to_its_corrected_end(visit, service, client, gate, tmp_path):
    (tmp_path / "work.csv").write_text(f"do,note\nok,a\n{SCRIPT},b\nfail,c\nok,d\n")
    tab = visit(service.url, token=None)
    tab.sign_in()
    tab.link("Submit one.").click()
    tab.field("Class").select_option("Echo")
    tab.field("File").set_input_files(tmp_path / "work.csv")
    tab.unfold_options()
    tab.fill({"gate": str(gate.port), "Batch size": "1"})
    tab.button("Submit").dblclick()

    gate.next().release()
    expect(tab.fact("Progress", "Done")).to_have_text("25%")
    held = gate.next()
    tab.press("Pause")
    expect(tab.status).to_have_text("Stopping")
    held.release()
    expect(tab.status).to_have_text("Paused")
    expect(tab.page.get_by_role("cell", name=SCRIPT, exact=True)).to_be_visible()

    tab.double_click(tab.button("Resume"), between=expect(tab.button("Pause")).to_be_visible)
    gate.open()
    expect(tab.status).to_have_text("Completed with errors")
    assert (len(tab.sent("POST", "/pause")), len(list(client.jobs()))) == (1, 1)
    expect(tab.page.locator(".good")).to_have_count(0)
    tab.text("1 × ValueError").click()
    expect(tab.text("Traceback")).to_be_visible()
    tab.press("Show request 3")
    tab.fill({"do": "mended"})
    tab.button("Save and retry").dblclick()
    expect(tab.status).to_have_class(re.compile("good"))
    assert (client.request(JOB, 3).input, client.job(JOB).run) == ({"do": "mended", "note": "c"}, 2)
    assert len(tab.sent("POST", "/retry")) == 1
    tab.press("Run again…")
    assert tab.page.title() == f"{JOB} Echo · Batchwright"


def test_the_flex_queue_moves_one_job_for_a_double_click_and_a_viewer_has_no_buttons(visit, service, client, gate):
    ids = [client.submit("Wait", {"gate": gate.port}).id for _ in range(4)]
    tab = visit(service.url)
    queue = tab.card("Flex queue").get_by_role("link")

    def expect_order(*places):
        expect(queue).to_have_text([ids[place] for place in places])

    tab.double_click(tab.button(f"Move {ids[3]} to the front"), between=lambda: expect_order(3, 1, 2))
    tab.button(f"Move {ids[2]} up").focus()
    for order in [(3, 2, 1), (2, 3, 1)]:  # The focus moves with the row.
        expect(tab.button(f"Move {ids[2]} up")).to_be_enabled()
        tab.page.keyboard.press("Enter")
        expect_order(*order)
    assert len(tab.sent("POST", "/move")) == 3

    tab.press("Sign out")
    tab.sign_in(client.create_token("guest", "viewer").token)
    expect(queue).to_have_count(3)
    expect(tab.page.locator("main button")).to_have_count(0)
    tab.open(f"jobs/{ids[0]}?options=open")
    expect(tab.fact("Progress", "Pending")).to_have_text("1")
    expect(tab.page.locator("[data-key=title]").get_by_role("button")).to_have_count(0)
    gate.open()


def test_failures_are_retried_by_their_cause_and_a_retry_voids_the_preview_of_an_undo(visit, service, client, sqlite):
    countries = [""] * 3 + ["Atlantis"] * 6
    records = ({"country": each, "n": n} for n, each in enumerate(countries))
    service.run("Reject", requests=requests(*records), undoable=True)
    sqlite.execute("CREATE TABLE mended (x)")
    tab = visit(service.url, f"jobs/{JOB}")
    tab.card("Errors").get_by_text("3 ×").click()
    tab.press("List these 3")
    expect(tab.column("Requests", 1)).to_have_text(["1", "2", "3"])
    tab.press("Retry these 3")
    expect(tab.card("Errors").locator("summary")).to_have_text([re.compile("6 × .* wrong country")])
    expect(tab.fact("Progress", "Succeeded")).to_have_text("3")
    assert client.job(JOB).failed == 6

    tab.press("Undo…")
    expect(tab.button(f"Undo {JOB}")).to_be_enabled()
    client.retry(JOB)
    expect(tab.dialog).to_contain_text(f"{JOB} has run again since this preview.")
    expect(tab.button(f"Undo {JOB}")).to_be_disabled()
    tab.press("Preview again")
    expect(tab.button(f"Undo {JOB}")).to_be_enabled()


def test_two_operators_correct_one_request_and_a_retry_that_is_refused_is_told(visit, service, client, gate):
    client.submit("Echo", {"gate": gate.port}, requests=requests({"do": "fail", "note": "a", "n": 1}, {"do": "fail"}))
    gate.next().release()
    gate.next().release()
    client.wait(JOB)
    tab = visit(service.url, f"jobs/{JOB}?request=1")
    tab.fill({"do": "mended", "n": ".5"})
    client.correct(JOB, 1, {"do": "fail", "note": "by another", "n": 1})
    client.retry(JOB, requests=[2])
    gate.next()
    tab.press("Save and retry")
    expect(tab.dialog).to_contain_text(
        f"The correction was saved, but the request was not retried. {JOB} is Processing"
    )
    assert client.request(JOB, 1).input == {"do": "mended", "note": "by another", "n": 0.5}
    gate.open()


def test_changes_are_shown_and_undone_after_a_preview(visit, service, client, sqlite):
    service.run("Shout", undoable=True)
    sqlite.execute("UPDATE item SET name = 'edited' WHERE id = 2")
    tab = visit(service.url, f"jobs/{JOB}?table=item")
    expect(tab.rows("Changes")).to_have_text([f"item id={id}updatedname itemname item!" for id in (1, 2, 3)])

    tab.press("Undo…")
    expect(tab.dialog).to_contain_text("1 row would be left alone. EditedSince")
    expect(tab.dialog).to_contain_text("2 updated")
    tab.press("Preview with overwriting")
    expect(tab.dialog).to_contain_text("3 updated")
    tab.page.reload()
    expect(tab.dialog).to_contain_text("rows may have changed since")
    expect(tab.button(f"Undo {JOB}")).to_be_disabled()
    expect(tab.button("Preview again")).to_be_enabled()
    tab.press("Preview without overwriting")
    expect(tab.dialog).to_contain_text("2 updated")
    assert sqlite.names() == {"item!": 2, "edited": 1}
    tab.press(f"Undo {JOB}")
    expect(tab.text(f"It undoes {JOB}.")).to_be_visible()
    expect(tab.status).to_have_text("Completed with errors")
    assert sqlite.names() == {"item": 2, "edited": 1}

    undo = client.job(JOB).undone_by
    tab.link("item id=1").click()
    expect(tab.card("Changes, the oldest first").get_by_role("link")).to_have_text([JOB, undo])

    viewer = visit(service.url, "schedules", token=client.create_token("guest", "viewer").token)
    refused = []
    viewer.page.on("response", lambda response: response.ok or refused.append(response.url))
    for id in (JOB, undo):
        viewer.open(f"jobs/{id}")
        expect(viewer.card("History")).to_contain_text("now Completed")
        expect(viewer.text("It takes the operator role to see the rows.")).to_be_visible()
    assert refused == []


def test_filters_and_pages_outlast_back_and_reload_and_a_double_click_turns_one_page(visit, service, client):
    service.run("Echo", requests=requests(*["ok"] * 999, "missing"))
    for _ in range(31):
        client.submit("Wait", start=False)
    tab = visit(service.url)
    first_job = tab.column("Jobs", 1).first.get_by_role("link")
    tab.double_click(tab.button("Older"), between=lambda: expect(first_job).to_have_text("JOB-000017"))
    tab.page.reload()
    expect(first_job).to_have_text("JOB-000017")
    tab.field("Status").select_option(label="Completed with errors")
    expect(first_job).to_have_text(JOB)
    first_job.click()

    numbers = tab.column("Requests", 1)
    expect(numbers.first).to_have_text("1")
    tab.double_click(tab.button("Next").first, between=lambda: expect(numbers.first).to_have_text("16"))
    tab.press("Request 17")
    tab.page.reload()
    expect(tab.dialog).to_contain_text("Succeeded")
    tab.page.keyboard.press("Escape")
    expect(numbers.first).to_have_text("16")
    expect(tab.page).to_have_url(re.compile(r"\?page=15$"))
    for _ in range(3):
        tab.page.go_back()
    expect(tab.field("Status")).to_have_value("Errors")
    tab.page.go_back()
    expect(tab.field("Status")).to_have_value("")
    expect(first_job).to_have_text("JOB-000017")


def test_a_search_stays_live_and_says_when_it_sees_only_keys(visit, service, client):
    service.run("Echo", requests=requests(*["ok"] * 999, "missing"))
    tab = visit(service.url, f"jobs/{JOB}")
    for text, found in [("#1,000", ["1000"]), ("nothing", []), ("keyerror", ["1000"])]:
        tab.fill({"Search requests": text})
        tab.page.keyboard.press("Enter")
        expect(tab.column("Requests", 1)).to_have_text(found)
    with tab.page.expect_download() as download:
        tab.link("This list as CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 2
    client.correct(JOB, 1000, "ok")
    client.retry(JOB)
    expect(tab.text("No request matches.")).to_be_visible()

    tab.open(f"jobs/{service.run('Append').id}?search=item")
    expect(tab.text("This job stores only its rows' keys.")).to_be_visible()


def test_history_says_who_acted_and_a_mouse_drags_the_slider_event_by_event(visit, serve, gate):
    service = serve(at="2027-01-01T12:00:00Z")
    client = service.client
    client.submit("Echo", {"gate": gate.port}, requests=requests("ok", "ok", "fail once"), batch_size=1)
    gate.next()
    tab = visit(service.url, f"jobs/{JOB}", token=client.create_token("bo", "operator").token)
    tab.press("Pause")
    expect(tab.status).to_have_text("Stopping")
    gate.open()
    service.until(JOB, "Paused")
    service.run("Typed", {"count": 100}, batch_size=1, threads=20)  # Its events lie between those of the first job.
    service.set_clock("2027-01-01T14:00:00Z")
    tab.press("Resume")
    tab.press("Retry 1 failed")
    expect(tab.status).to_have_class(re.compile("good"))
    expect(tab.fact("Progress", "Took")).to_have_text("0.0 s")
    expect(tab.rows("History").filter(has_text="asked to retry")).to_contain_text("bo")
    tab.press("Earlier")
    expect(tab.rows("History").filter(has_text="set it going again")).to_contain_text(["bo"])

    slider, mouse = tab.page.get_by_role("slider"), tab.page.mouse
    tab.page.evaluate("scrollTo(0, 0)")
    track = slider.bounding_box()
    mark = tab.page.locator(".mark[title*='bo: asked it to pause']").bounding_box()
    middle = track["y"] + track["height"] / 2
    mouse.move(track["x"] + track["width"] - 8, middle)
    mouse.down()
    mouse.move(mark["x"] + 2, middle, steps=20)
    expect(tab.status).to_have_text("Stopping")
    assert slider.bounding_box() == track
    mouse.move(mark["x"] + 3, middle)
    mouse.up()
    expect(slider).to_have_attribute("aria-valuetext", re.compile("bo: asked it to pause"))
    expect(tab.page.locator("[data-key=title]").get_by_role("button")).to_have_count(0)

    tab.page.reload()
    expect(tab.fact("Progress", "Pending")).to_have_text("3")
    tab.press("Back to now")
    expect(tab.fact("Progress", "Pending")).to_have_text("0")
