"""Undo where triggers keep totals in other tables, or give each new row a child."""

import pytest


@pytest.fixture
def shop(runner):
    runner.db.execute(
        "CREATE TABLE sale (id int PRIMARY KEY, total int)",
        "CREATE TABLE line (id int PRIMARY KEY, sale int REFERENCES sale ON DELETE CASCADE, cents int)",
        "INSERT INTO sale VALUES (1, 30), (2, 5)",
        "INSERT INTO line VALUES (1, 1, 10), (2, 1, 20), (3, 2, 5)",
    )
    for event, change, row in (
        ("INSERT", "+ NEW.cents", "NEW"),
        ("UPDATE", "+ NEW.cents - OLD.cents", "NEW"),
        ("DELETE", "- OLD.cents", "OLD"),
    ):
        body = f"UPDATE sale SET total = total {change} WHERE id = {row}.sale"
        runner.trigger(f"on_{event}", f"AFTER {event}", "line", body)
    return runner


@pytest.mark.parametrize(
    "steps",
    [
        ["DELETE FROM line WHERE sale = 1", "DELETE FROM sale WHERE id = 1"],
        ["UPDATE line SET cents = cents * 2 WHERE sale = 1", "DELETE FROM sale WHERE id = 1"],
        ["UPDATE sale SET total = 99 WHERE id = 1", "UPDATE line SET cents = cents * 2 WHERE sale = 1"],
    ],
)
def test_a_total_that_changed_in_several_chunks_goes_back_to_its_first_value(shop, steps):
    shop.round_trip(*steps, batch_size=1)


def test_setting_a_total_while_its_trigger_fires_is_refused(shop):
    first = shop.db.dump()
    job = shop.run(["UPDATE sale SET total = 99 WHERE id = 2", "INSERT INTO line VALUES (4, 1, 1)"])
    [(error_type, message)] = shop.problems(job)
    assert (error_type, "sale.total" in message, shop.db.dump()) == ("NotUndoable", True, first)


def test_a_row_that_comes_back_keeps_its_own_child_and_not_its_triggers(runner):
    runner.db.execute(
        "CREATE TABLE member (id int PRIMARY KEY)",
        "CREATE TABLE profile (id int PRIMARY KEY, member int UNIQUE REFERENCES member ON DELETE CASCADE, bio text)",
        "INSERT INTO member VALUES (1), (2)",
        "INSERT INTO profile VALUES (1, 1, 'one'), (2, 2, 'two')",
    )
    runner.trigger("greet", "AFTER INSERT", "member", "INSERT INTO profile VALUES (NEW.id + 100, NEW.id, '')")
    runner.round_trip("DELETE FROM member")


def shop_with_trigger(runner, body, *functions):
    """Create the shop on PostgreSQL, with one trigger whose body has the variables `sale_id` and `change`."""
    runner.db.execute(
        "CREATE TABLE sale (id int PRIMARY KEY, total int)",
        "CREATE TABLE line (id int PRIMARY KEY, sale int REFERENCES sale ON DELETE CASCADE, cents int)",
        "CREATE TABLE line_log (change int)",
        "INSERT INTO sale VALUES (1, 30)",
        "INSERT INTO line VALUES (1, 1, 10), (2, 1, 20)",
        *functions,
    )
    change = "coalesce(NEW.cents, 0) - coalesce(OLD.cents, 0)"
    values = f"sale_id int := coalesce(NEW.sale, OLD.sale); change int := {change}"
    runner.trigger("keep", "AFTER INSERT OR UPDATE OR DELETE", "line", f"DECLARE {values}; BEGIN {body}; END")
    return runner


def test_a_total_that_a_trigger_keeps_through_a_function_is_not_counted_twice(runner_on, postgres):
    update = "UPDATE sale SET total = total + $2 WHERE id = $1"
    add = f"CREATE FUNCTION add_to(int, int) RETURNS void LANGUAGE sql AS '{update}'"
    shop_with_trigger(runner_on(postgres), "PERFORM add_to(sale_id, change)", add).round_trip("DELETE FROM sale")


def test_a_trigger_that_builds_its_update_is_refused(runner_on, postgres):
    body = "EXECUTE format('UPDATE %I SET total = total + $2 WHERE id = $1', 'sale') USING sale_id, change"
    shop = shop_with_trigger(runner_on(postgres), body)
    first = postgres.dump()
    [(error_type, message)] = shop.problems(shop.run("DELETE FROM sale"))
    assert (error_type, "line, whose trigger" in message, postgres.dump()) == ("NotUndoable", True, first)


def test_a_trigger_that_builds_only_an_insert_is_allowed(runner_on, postgres):
    body = "EXECUTE format('INSERT INTO %I VALUES ($1)', TG_TABLE_NAME || '_log') USING change"
    shop = shop_with_trigger(runner_on(postgres), body)
    assert shop.undo(shop.run("DELETE FROM sale")).outcome == "Success"
    assert (postgres.column("SELECT total FROM sale"), postgres.value("SELECT sum(cents) FROM line")) == ([30], 30)
