"""An error at an undo's commit must not put a row's values into the ledger's events."""

import httpx2


def test_a_deferred_constraint_does_not_show_a_value_to_viewers(runner_on, postgres):
    runner = runner_on(postgres)
    postgres.execute(
        "CREATE TABLE person (id int PRIMARY KEY, email text UNIQUE DEFERRABLE INITIALLY DEFERRED)",
        "INSERT INTO person VALUES (1, 'secret')",
    )
    job = runner.run("UPDATE person SET email = 'new'")
    postgres.execute("INSERT INTO person VALUES (2, 'secret')")
    undo = runner.undo(job)
    assert "person_email_key" in runner.problems(undo)[0][1]
    headers = {"Authorization": f"Bearer {runner.client.create_token('v', 'viewer').token}"}
    with httpx2.Client(base_url=f"{runner.service.url}/v1/", headers=headers) as http:
        answers = [http.get(path) for path in ("events?limit=1000", "jobs", f"jobs/{undo.id}/errors")]
    assert [(each.status_code, "secret" in each.text) for each in answers] == [(200, False)] * 3
