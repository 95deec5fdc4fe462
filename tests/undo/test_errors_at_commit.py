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


def test_a_deferred_trigger_fails_its_row_alone_and_shows_the_value_only_to_operators(runner_on, postgres):
    runner = runner_on(postgres.with_items(5))
    postgres.execute("UPDATE item SET name = 'secret' WHERE id = 2")
    job = runner.run(job="Rename")
    postgres.execute(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not %', NEW.name; END $$",
        "CREATE CONSTRAINT TRIGGER refuse AFTER UPDATE ON item INITIALLY DEFERRED FOR EACH ROW "
        "WHEN (NEW.id = 2) EXECUTE FUNCTION refuse()",
    )
    undo = runner.undo(job)
    [(_, message)] = runner.problems(undo)
    assert ("not secret" in message, postgres.names()) == (True, {"item": 4, "new 2": 1})
    headers = {"Authorization": f"Bearer {runner.client.create_token('v', 'viewer').token}"}
    with httpx2.Client(base_url=f"{runner.service.url}/v1/", headers=headers) as http:
        answers = [http.get(path) for path in ("events?limit=1000", "jobs", f"jobs/{undo.id}/errors")]
    assert [(each.status_code, "secret" in each.text) for each in answers] == [(200, False)] * 3
