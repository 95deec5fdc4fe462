import re

import pytest
from playwright.sync_api import expect

from batchwright_events.options import Fixed, Options
from tests.support.services import TOKEN

SCRIPT = "<script>document.title='broken'</script><img src=x onerror=alert(1)>"


@pytest.fixture
def service(process):
    return process(slots=1)


def sign_in(page, service, token=TOKEN, at="/"):
    page.goto(f"{service.url}/#{at}")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def figure(page, name):
    return page.get_by_role("region", name="Progress").locator(f"dt:text-is('{name}') + dd")


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_job_from_its_file_to_its_past(page, service, gate, tmp_path):
    (tmp_path / "work.csv").write_text(f"do,note\nok,a\n{SCRIPT},b\nfail,c\nok,d\n")
    sign_in(page, service)
    page.get_by_role("link", name="Submit one.").click()
    page.get_by_label("Class").select_option("Echo")
    page.get_by_label("gate").fill(str(gate.port))
    page.get_by_label("File").set_input_files(tmp_path / "work.csv")
    page.get_by_text("Options").click()
    page.get_by_label("Batch size").fill("1")
    click(page, "Submit")
    status = page.locator("[data-key=title] .badge").first

    gate.next().release()
    expect(figure(page, "Done")).to_have_text("25%")
    held = gate.next()
    click(page, "Pause")
    expect(status).to_have_text("Stopping")
    held.release()
    expect(status).to_have_text("Paused")
    paused_at = service.client.job("JOB-000001").position
    expect(page.get_by_role("cell", name=SCRIPT, exact=True)).to_be_visible()

    gate.open()
    click(page, "Resume")
    expect(status).to_have_text("Completed with errors")
    expect(page.locator(".good")).to_have_count(0)
    page.get_by_text("1 × ValueError").click()
    expect(page.get_by_text("Traceback")).to_be_visible()
    click(page, "Show request 3")
    page.get_by_role("dialog").get_by_label("do").fill("mended")
    click(page, "Save and retry")
    expect(status).to_have_class(re.compile("good"))
    assert service.client.request("JOB-000001", 3).input == {"do": "mended", "note": "c"}

    page.get_by_label("Search requests").fill("MENDED")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Requests").locator("tbody tr")).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 2

    page.get_by_role("slider").fill(str(paused_at))
    expect(status).to_have_text("Paused")
    expect(figure(page, "Pending")).to_have_text("2")
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    click(page, "Back to now")
    expect(figure(page, "Pending")).to_have_text("0")
    assert page.title() == "JOB-000001 Echo · Batchwright"


def test_the_flex_queue_is_reordered_by_keyboard_and_a_viewer_sees_no_buttons(page, service, gate):
    ids = [service.client.submit("Wait", {"gate": gate.port}).id for _ in range(4)]
    sign_in(page, service)
    queue = page.get_by_role("region", name="Flex queue")
    expect(page.get_by_role("region", name="Slots").get_by_text("requests 1–1")).to_be_visible()
    page.get_by_label(f"Move {ids[3]} up").focus()
    for order in ([1, 3, 2], [3, 1, 2]):
        page.keyboard.press("Enter")
        expect(queue.get_by_role("link")).to_have_text([ids[place] for place in order])

    click(page, "Sign out")
    sign_in(page, service, service.client.create_token("guest", "viewer").token)
    expect(queue.get_by_role("link")).to_have_count(3)
    expect(page.locator("main button")).to_have_count(0)
    page.get_by_role("region", name="Jobs").get_by_role("link", name=ids[0]).click()
    expect(figure(page, "Pending")).to_have_text("1")
    expect(page.locator("main button:not(.link)")).to_have_count(0)
    gate.open()


def test_it_says_so_while_the_service_is_away_and_goes_on_after(page, service):
    sign_in(page, service)
    expect(page.get_by_text("No job has been submitted yet.")).to_be_visible()
    service.stop()
    expect(page.get_by_text("Reconnecting…")).to_be_visible()
    service.start()
    expect(page.get_by_role("link", name=service.run("Wait").id, exact=True)).to_be_visible()
    expect(page.get_by_text("Reconnecting…")).to_have_count(0)
    page.errors[:] = [error for error in page.errors if "ERR_CONNECTION" not in error]


def test_a_schedule_is_created_and_deleted(page, service):
    sign_in(page, service, at="/schedules")
    page.get_by_label("Name", exact=True).fill("nightly")
    page.get_by_label("Cron").fill("30 2 * * *")
    page.get_by_label("Class").select_option("Typed")
    page.get_by_role("spinbutton", name="count").fill("3")
    page.get_by_label("label").fill("007")
    click(page, "Create")
    expect(page.get_by_text("02:30:00")).to_have_count(3)
    assert service.client.schedules()[0].params == {"count": 3, "label": "007", "ratio": None, "loud": False}
    click(page, "Delete nightly")
    click(page, "Delete it")
    expect(page.get_by_text("There are no schedules.")).to_be_visible()


def option_fields(page):
    expect(page.locator("[name='option.batch_size']")).to_have_count(1)
    names = page.locator("[name^='option.']").evaluate_all("fields => fields.map(field => field.name)")
    return sorted(name.removeprefix("option.") for name in names)


def test_every_option_has_one_field_on_the_pages_that_can_take_it(page, service):
    options = set(Options.__struct_fields__)
    kinds = {job_class.kind: job_class.name for job_class in service.client.job_classes()}
    sign_in(page, service, at="/new")
    page.get_by_label("Class").select_option(kinds["RequestJob"])
    assert option_fields(page) == sorted(options)

    page.get_by_role("link", name="Schedules").click()
    expect(page.get_by_label("Cron")).to_be_visible()
    page.get_by_label("Class").select_option(kinds["Queueable"])
    assert option_fields(page) == sorted(options - {"scheduled_at", "concurrency"})


def test_options_are_submitted_and_then_changed(page, service):
    sign_in(page, service, at="/new")
    page.get_by_label("Class").select_option("Wait")
    page.get_by_label("Not before").fill("2999-01-01T00:00")
    page.get_by_text("Options").click()
    for label, value in {"Max failure ratio": "0.5", "Rate limit": "2.5", "Time limit": "2", "Lock": "007"}.items():
        page.get_by_label(re.compile(f"^{label}(?! timeout)")).fill(value)
    page.get_by_label("Retry failed").check()
    click(page, "Submit")
    click(page, "Options…")
    options = service.client.job("JOB-000001").options
    assert (options.max_failure_ratio, options.rate_limit, options.lock) == (0.5, 2.5, "007")
    assert (options.time_limit, options.retry_failed, options.scheduled_at is None) == (Fixed(120), True, False)

    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_label("Rate limit")).to_have_value("2.5")
    dialog.get_by_label("Rate limit").fill("")
    dialog.get_by_label("Threads").fill("3")
    click(page, "Save")
    expect(dialog).to_have_count(0)
    options = service.client.job("JOB-000001").options
    assert (options.threads, options.rate_limit, options.time_limit) == (3, None, Fixed(120))


def test_the_reference_needs_no_token_and_no_other_host(page, service):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{service.url}/docs")
    page.get_by_text("/v1/jobs/{id}/abort").click()
    expect(page.get_by_text("recorded. Needs the role operator.").first).to_be_visible()
    assert all(url.startswith(service.url) for url in requested)
