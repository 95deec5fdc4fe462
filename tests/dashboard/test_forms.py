import os
import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from batchwright_events.options import Fixed, Options, Window
from tests.support.services import TOKEN

pytestmark = pytest.mark.slow

JOB = "JOB-000001"


def option_fields(tab):
    expect(tab.page.locator("[name='option.batch_size']")).to_have_count(1)
    names = tab.page.locator("[name^='option.']").evaluate_all("fields => fields.map(field => field.name)")
    return sorted(name.removeprefix("option.") for name in names)


def paste(field, text):
    field.page.context.grant_permissions(["clipboard-write"])
    field.evaluate("(_, text) => navigator.clipboard.writeText(text)", text)
    field.press("ControlOrMeta+v")


def test_a_dry_run_survives_a_change_of_class_and_is_then_run_for_real(visit, service, sqlite):
    tab = visit(service.url, "new?class=Echo")
    assert option_fields(tab) == sorted(Options.__struct_fields__)
    tab.field("Dry run").check()
    tab.unfold_options()
    tab.fill({"Batch size": "2", "Concurrency": "4", "gate": "1"})
    tab.field("Class").select_option("Append")
    tab.press("Submit")
    expect(tab.status).to_have_text("Completed")
    assert tab.sent("POST", "/v1/jobs") == [{"job": "Append", "params": {}, "dry_run": True, "batch_size": 2}]
    expect(tab.column("What would change", 3).first).to_have_text(re.compile("item!"))
    assert sqlite.names() == {"item": 3}

    tab.press("Run for real…")
    expect(tab.dialog).to_contain_text("its writes are committed")
    tab.press("Cancel")
    tab.press("Run for real…")
    tab.press("Run it for real")
    expect(tab.card("Changes")).to_contain_text("3 updated")
    assert sqlite.names() == {"item!": 3}


def test_only_what_was_set_is_sent_and_in_the_form_that_people_type(visit, service, client):
    service.run("Wait")
    tab = visit(service.url, "new?class=Fields")
    tab.fill({"ratio": ".5", "big": "9007199254740993", "day": "2027-01-31", "tags": "[oops"})
    tab.field("colour").select_option(label="green")
    paste(tab.field("moment"), "2027-01-31 14:05")
    paste(tab.field("local"), "2027-01-31 14:05")
    tab.unfold_options()
    tab.fill({"After": "1", "Rate limit": ".5", "Budget": "usd=.5, tokens=10", "Lock": "007", "Threads": "0"})
    tab.field("Time limit").select_option("Fixed")
    tab.fill({"Minutes": "2"})

    for label, mended in [("Threads", "2"), ("tags", '["a"]')]:
        tab.page.locator("details").evaluate("section => section.open = false")
        tab.press("Submit")
        expect(tab.field(label)).to_be_focused()
        tab.fill({label: mended})
    tab.unfold_options()
    tab.fill({"Sample": "5"})  # Only the service knows that this is wrong.
    tab.unfold_options()
    tab.press("Submit")
    expect(tab.text("sample is for a dry_run")).to_be_visible()
    expect(tab.field("Sample")).to_be_focused()
    tab.fill({"Sample": ""})
    tab.press("Submit")

    expect(tab.status).to_have_text("Completed")
    job = client.job("JOB-000002")
    typed = {"ratio": 0.5, "big": 2**53 + 1, "day": "2027-01-31", "colour": "green", "tags": ["a"]}
    typed |= {"local": "2027-01-31T14:05:00"}
    assert job.params == typed | {"maybe": None, "loud": True, "moment": "2027-01-31T13:05:00Z"}
    assert set(tab.sent("POST", "/v1/jobs")[-1]["params"]) == {*typed, "moment"}
    options = job.options
    assert (options.after, options.rate_limit, options.lock, options.time_limit) == (JOB, 0.5, "007", Fixed(120))
    assert options.budget == {"usd": 0.5, "tokens": 10}


def test_a_file_is_previewed_and_removed_and_its_job_pauses_at_its_budget(visit, service, tmp_path):
    (tmp_path / "wrong.csv").write_text("007;5\n008;many\n")
    (tmp_path / "right.csv").write_text("code,cents\n007,5\n008,6\n009,7\n")
    tab = visit(service.url, "new?class=Price")
    tab.field("File").set_input_files(tmp_path / "wrong.csv")
    tab.fill({"Delimiter": ";", "Columns": "code,cents"})
    tab.field("Columns").press("Enter")
    expect(tab.rows("Records")).to_have_text([re.compile('"007"5$'), re.compile("is not a number")])
    (tmp_path / "wrong.csv").write_text("007;5\n")
    os.utime(tmp_path / "wrong.csv", (0, 0))
    tab.press("Submit")
    expect(tab.text("wrong.csv has changed or moved since you chose it")).to_be_visible()
    assert list(service.client.jobs()) == []

    tab.press("Remove the file")
    tab.field("File").set_input_files(tmp_path / "right.csv")
    expect(tab.text("It has 3 records.")).to_be_visible()
    tab.unfold_options()
    tab.fill({"Budget": "usd=0.5", "Batch size": "1"})
    tab.press("Submit")
    expect(tab.status).to_have_text("Paused")
    expect(tab.fact("Progress", "Spent, usd")).to_have_text("0.50 of 0.5")

    tab.press("Options…")
    expect(tab.field("Lock")).to_have_count(0)  # The job has begun.
    tab.fill({"Budget": "usd=1", "Batch size": "2"})
    tab.press("Save")
    expect(tab.dialog).to_have_count(0)
    tab.press("Resume")
    expect(tab.status).to_have_text("Completed")
    expect(tab.card("Over time").get_by_role("img", name=re.compile("^Chunk size: 1"))).to_be_visible()
    expect(tab.card("Over time").get_by_role("img", name=re.compile("^Waits: Paused"))).to_be_visible()
    with tab.page.expect_download() as download:
        tab.link("Results as CSV").click()
    assert download.value.suggested_filename == f"{JOB}-results.csv"
    assert download.value.path().read_text().splitlines()[1].startswith("007,5,10,Succeeded")


def test_two_operators_change_a_scheduled_job_and_neither_undoes_the_other(visit, service, client):
    client.submit(
        "Wait", scheduled_at="2999-01-01T00:00:00Z", rate_limit=2.5, time_limit={"type": "Fixed", "seconds": 90}
    )
    tokens = TOKEN, client.create_token("bo", "operator").token
    ada, bo = (visit(service.url, f"jobs/{JOB}?options=open", token=token) for token in tokens)
    expect(ada.field("Not before")).to_have_value("2999-01-01T01:00")
    ada.fill({"Not before": "2027-03-28T02:30"})
    ada.press("Save")
    expect(ada.dialog).to_contain_text("Not before does not exist in Europe/Oslo")
    ada.fill({"Not before": "2998-01-31T14:05", "Rate limit": ""})
    bo.fill({"Threads": "3", "Batch size": "auto", "Rate limit": "7"})
    bo.press("Save")
    expect(ada.field("Threads")).to_have_value("3")
    ada.press("Save")
    expect(ada.dialog).to_contain_text("Rate limit has been changed to 7 since you began to edit it.")
    assert client.job(JOB).options.rate_limit == 7
    ada.press("Save")
    expect(ada.dialog).to_have_count(0)
    assert ada.sent("PATCH", JOB) == [{"scheduled_at": "2998-01-31T13:05:00.000Z", "rate_limit": None}]
    options = client.job(JOB).options
    assert (options.threads, options.batch_size, options.rate_limit, options.time_limit) == (3, "auto", None, Fixed(90))
    assert options.scheduled_at == datetime(2998, 1, 31, 13, 5, tzinfo=UTC)

    bo.press("Start now")
    expect(ada.status).to_have_text("Completed")


def test_a_schedule_is_created_shown_edited_paused_run_and_deleted(visit, service, client):
    tab = visit(service.url, "schedules?class=Note")
    assert option_fields(tab) == sorted(set(Options.__struct_fields__) - {"scheduled_at", "concurrency"})
    tab.fill({"Name": "late night", "Cron": "@daily", "Time zone": "europe/lisbon"})
    tab.field("Dry run").evaluate("field => field.closest('details').open = true")
    tab.field("Dry run").check()
    tab.field("Time limit").select_option("Window")
    tab.fill({"Window opens": "00:00", "Window closes": "23:59"})
    tab.field("Class").select_option("Typed")
    tab.fill({"count": "3", "label": "007"})
    tab.press("Create")
    tab.card("Schedules").get_by_role("link", name="late night").click()
    expect(tab.fact("What it runs", "Class")).to_have_text("Typed")
    expect(tab.fact("When it runs", "Time zone")).to_have_text("Europe/Lisbon")
    options = client.schedule("late night").options
    assert (options.dry_run, options.time_limit) == (True, Window("00:00", "23:59", "UTC"))

    tab.press("Edit…")
    tab.fill({"Cron": "30 2 * * SAT-SUN", "count": "4"})
    tab.unfold_options()
    tab.field("Time limit").select_option("")
    client.change_schedule("late night", params={"label": "by another"})
    tab.press("Save")
    expect(tab.fact("When it runs", "Next runs").get_by_text("02:30:00")).to_have_count(5)
    assert client.schedule("late night").params == {"count": 4, "label": "by another", "ratio": None, "loud": False}

    tab.press("Pause late night")
    expect(tab.status).to_have_text("Paused")
    assert client.schedule("late night").paused
    tab.press("Run now late night")
    tab.press("Run it now")
    expect(tab.fact("Progress", "Succeeded")).to_have_text("4")
    tab.link("late night").click()
    expect(tab.rows("Last jobs")).to_have_text([re.compile(f"{JOB}Completed")])
    tab.press("Resume late night")
    expect(tab.button("Pause late night")).to_be_visible()
    tab.press("Delete")
    tab.press("Delete it")
    expect(tab.text("There are no schedules.")).to_be_visible()


def test_an_edit_stores_the_values_that_the_form_shows(visit, service, client):
    params = {"extra": {"a": 1.0}, "limit": 5, "ids": [7], "note": "a\r\nb"}
    schedule = {"name": "exact", "cron": "@daily", "submission": {"job": "Exact", "params": params}}
    service.http.post("/v1/schedules", json=schedule).raise_for_status()
    tab = visit(service.url, "schedules/exact?edit=open")
    expect(tab.field("extra")).to_have_value('{"a":1.0}')
    expect(tab.field("limit")).to_have_attribute("placeholder", "None")
    tab.fill({"extra": '{"a": 1.0, "b": 2}', "code": "007", "limit": "", "ids": "", "note": "a\nc "})
    tab.press("Save")
    expect(tab.dialog).to_contain_text("ids cannot be empty.")
    tab.fill({"ids": "[]"})
    tab.press("Save")
    expect(tab.card("What it runs")).to_contain_text(r'"a\r\nc "')
    stored = {"extra": {"a": 1.0, "b": 2}, "code": "007", "limit": None, "ids": [], "note": "a\r\nc "}
    assert client.schedule("exact").params == stored
    assert type(client.schedule("exact").params["extra"]["a"]) is float


def test_a_syntax_error_and_a_change_of_code_are_told(visit, serve, tmp_path):
    code = "from batchwright import Queueable\nclass Once(Queueable):\n    def execute(self, ctx):\n        {}\n"
    (file := tmp_path / "changing.py").write_text(code.format("1 / 0"))
    service = serve(jobs=[str(file)])
    service.run("Once")
    file.write_text(code.format("return ("))
    tab = visit(service.url, "new")
    expect(tab.page.get_by_role("main")).to_contain_text("SyntaxError")
    expect(tab.text("no job classes")).to_have_count(0)
    file.write_text(code.format("pass"))
    tab.press("Load the code again")
    expect(tab.field("Class")).to_have_value("Once")

    tab.open(f"jobs/{JOB}")
    expect(tab.text("The code of Once has changed since this job ran it")).to_be_visible()
    tab.press("Retry 1 failed")
    expect(tab.text("Its code changed between attempts")).to_be_visible()
