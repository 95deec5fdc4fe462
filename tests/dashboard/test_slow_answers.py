"""Answers that come late, or are lost, while the operator goes on."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_a_late_answer_leaves_alone_what_has_been_opened_since(visit, service):
    id, held = service.run("Echo", records=[{"do": "fail"}] * 2).id, []
    tab = visit(service.url, f"jobs/{id}?request=2")
    tab.page.route("**/requests/2", lambda route: held.append(route) if route.request.post_data else route.fallback())
    tab.fill({"do": "ok"})
    with tab.page.expect_request(lambda request: request.method == "PATCH"):
        tab.press("Save")
    tab.press("Close")
    tab.press("Request 1")
    tab.fill({"do": "still typing"})
    held[0].continue_()
    expect(tab.rows("Requests").last).to_contain_text("ok")
    expect(tab.field("do")).to_have_value("still typing")


def test_an_edit_after_a_lost_answer_says_what_was_created_and_can_be_submitted(visit, service, client):
    tab = visit(service.url, "new?class=Wait")
    tab.page.route("**/v1/jobs", lambda route: (route.fetch(), route.abort()), times=1)
    tab.press("Submit")
    expect(tab.text("may or may not")).to_be_visible()
    tab.field("Dry run").check()
    tab.press("Submit")
    expect(tab.text("JOB-000001")).to_be_visible()
    with tab.page.expect_response("**/v1/jobs"):
        tab.press("Submit")
    assert [job.options.dry_run for job in client.jobs()] == [True, False]


def test_no_other_class_takes_the_place_of_one_that_is_gone(visit, service):
    tab = visit(service.url, "new?class=Gone")
    expect(tab.text("Gone").first).to_be_visible()
    expect(tab.button("Submit")).to_have_count(0)


def test_a_question_does_not_outlast_a_restore_and_a_second_real_run_is_warned_of(visit, service, client):
    id = service.run("Wait", dry_run=True).id
    client.clone(id)
    tab = visit(service.url, f"jobs/{id}")
    tab.press("Run for real…")
    expect(tab.dialog).to_contain_text("JOB-000002 was already made")
    tab.page.route("**/v1/head", lambda route: route.fulfill(json={"position": 1, "hash": "00"}))
    expect(tab.dialog).to_have_count(0)
