import pytest

from batchwright import Refusal


def test_a_job_from_submission_to_its_events(service):
    created = service.http.post("/v1/jobs", json={"job": "Typed", "params": {"count": 3}})
    assert (created.status_code, created.json()["id"], created.json()["created_by"]) == (201, "JOB-000001", "admin")
    job = service.http.get("/v1/jobs/JOB-000001?wait=30").json()
    assert (job["status"], job["outcome"], job["succeeded"], job["success_ratio"]) == ("Completed", "Success", 3, 1)
    events = service.http.get("/v1/events").json()["items"]
    assert [event["position"] for event in events] == list(range(1, job["position"] + 1))


def test_wait_answers_with_the_job_as_it_is_when_its_time_is_up(service, client):
    id = client.submit("Wait", start=False).id
    assert service.http.get(f"/v1/jobs/{id}?wait=0.01").json()["status"] == "New"
    with pytest.raises(TimeoutError, match="still New"):
        client.wait(id, 0.01)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"job": "Typd"}', 422, "Did you mean 'Typed'?"),
        ('{"job": "Wait", "batchsize": 5}', 422, "Did you mean 'batch_size'?"),
        ('{"job": "Typed", "params": {"count": 1, "lable": ""}}', 422, "Did you mean 'label'?"),
        ('{"job": "Typed", "params": {"count": "1"}}', 422, "at count: Expected `int`"),
        ('{"job": "Typed"}', 422, "missing required field `count`"),
        ('{"job": "Typed", "params": {"count": -1}}', 422, "count cannot be negative"),
        ('{"job": "Wait", "params": {"threads": 2}}', 422, "is an option"),
        ('{"job": "Wait", "after": "JOB-000009"}', 422, "no such job"),
        ('{"job": "Wait", "time_limit": {"type": "Window", "from": "25:00", "to": "06:00"}}', 422, "times of day"),
        ('{"job": "Echo"}', 422, "needs records"),
        ('{"job": "Echo", "requests": [{"name": "Oslo"}]}', 422, "at requests[0]"),
        ('{"job": "Echo", "requests": [], "query": {"sql": "SELECT 1"}}', 422, "not both"),
        ('{"job": "os:system"}', 422, "no job class"),
        ('{"job": "Wait"', 400, "not valid JSON"),
        ('{"job": "\\ud800"}', 400, "not valid JSON"),
        ("", 400, "not valid JSON"),
        ("[]", 422, "Expected `object`"),
        ("[" * 100_000, 422, "nested"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_submission_gets_one_clear_message_and_creates_nothing(service, body, status, cause):
    reply = service.http.post("/v1/jobs", content=body)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
    assert cause in reply.json()["detail"]
    assert [event.type for event in service.client.events()] == ["service.started"]


def test_bad_paths_and_queries_are_problems_too(service):
    id = service.run("Wait").id
    for path, status in [
        ("/v1/jobs/JOB-000002", 404),
        ("/v1/jobs/nonsense/requests", 404),
        (f"/v1/jobs/{id}/requests/2", 404),
        (f"/v1/jobs/{id}/requests/two", 422),
        ("/v1/jobs?limit=1001", 422),
        ("/v1/jobs?status=Done", 422),
        ("/v1/jobs?stauts=New", 422),
        ("/v1/events?after=-1", 422),
        ("/v1/events/stream?after=999", 422),
        ("/v1/nothing", 404),
        (f"/v1/jobs/{id}/abort", 405),
    ]:
        reply = service.http.get(path)
        assert (path, reply.status_code, reply.json()["status"]) == (path, status, status)


def test_an_idempotency_key_gives_the_same_job_also_after_a_restart(service, client):
    first = client.submit("Typed", {"count": 1, "label": "a"}, idempotency_key="once")
    service.restart()
    assert client.submit("Typed", {"label": "a", "count": 1}, idempotency_key="once").id == first.id
    with pytest.raises(Refusal) as refused:
        client.submit("Typed", {"count": 2}, idempotency_key="once")
    assert (refused.value.code, len(list(client.jobs()))) == ("idempotency_key_reused", 1)


def test_lists_are_filtered_and_paged(service, client):
    ids = [service.run("Echo", records=["fail" if number % 2 else "ok"]).id for number in range(7)]
    new = client.submit("Wait", start=False).id
    assert [job.id for job in client.jobs(limit=2)] == [new, *reversed(ids)]
    assert [job.id for job in client.jobs(job="Echo", outcome="errors", limit=1)] == [ids[5], ids[3], ids[1]]
    assert [job.id for job in client.jobs(status="New", created_by="admin")] == [new]
    assert list(client.jobs(created_by="nobody")) == []


def test_statistics_overall_and_by_class(service, client):
    service.run("Echo", records=["ok", "ok", "ok", "fail", "skip"], batch_size=2)
    service.run("Wait")
    stats = client.stats()
    assert (stats.jobs, stats.statuses["Completed"], stats.outcomes["Errors"], stats.success_ratio) == (2, 2, 1, 0.8)
    assert (stats.classes["Echo"].chunk_duration_ms.count, stats.queue_wait_ms.count) == (3, 2)
    assert sum(minute.succeeded for minute in stats.throughput) == 4
    assert stats.chunk_duration_ms.p50 <= stats.chunk_duration_ms.p99


def test_job_classes_come_with_their_schemas(client):
    typed = next(cls for cls in client.job_classes() if cls.name == "Typed")
    assert (typed.kind, typed.params["required"], typed.params["properties"]["count"]) == (
        "RequestJob",
        ["count"],
        {"type": "integer"},
    )


def test_history_tells_each_step_and_sums_up_chunks(service, client):
    id = service.run("Typed", {"count": 9}, batch_size=3).id
    texts = [line.text for line in client.history(id)]
    assert texts[0].startswith("submitted Typed")
    assert [text for text in texts if text.startswith("now")] == [
        "now Holding", "now Queued", "now Preparing", "now Processing", "now Completed (Success)",
    ]  # fmt: skip
    assert any("3 chunks ended: 9 succeeded" in text for text in texts)
    assert len(list(client.history(id, chunks=True))) == len(service.event_types(id))


def test_a_jobs_file_that_cannot_be_loaded_is_named(local, tmp_path):
    (jobs := tmp_path / "jobs.py").write_text("from tests.support.jobs import Wait")
    service = local(jobs=[str(jobs)])
    jobs.write_text("def (")
    [problem] = service.http.get("/v1/job-classes").json()["problems"]
    assert ("jobs.py" in problem, "SyntaxError" in problem) == (True, True)


def test_every_list_takes_a_limit(service):
    id = service.run("Echo", records=["fail", "missing"]).id
    lists = ["jobs", "queue", "schedules", "tokens", "job-classes", "events"]
    lists += [f"jobs/{id}/{name}" for name in ("errors", "threads", "attempts", "history", "requests/1/history")]
    assert [path for path in lists if len(service.http.get(f"/v1/{path}?limit=1").json()["items"]) > 1] == []
