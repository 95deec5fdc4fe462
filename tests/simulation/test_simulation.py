"""Seeded simulations of the engine, and planted bugs that show that each checker works.

Run one seed with `SEEDS=417:418 pytest tests/simulation`, or many more with `SEEDS=0:20000`.
"""

import itertools
import os
from dataclasses import replace

import pytest

from batchwright.engine import lifecycle
from batchwright.engine.commands import calls, controls, pruning, reports, undo
from batchwright.engine.scheduler import admission, progress, scheduler
from batchwright.runtime import commit_loop
from batchwright_events.statuses import Status
from batchwright_projections.folds import pruning as checkpoints
from batchwright_projections.folds import requests, work
from tests.simulation.checkers import Broken
from tests.simulation.world import CHECKERS, World

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:100").split(":")))


@pytest.fixture(autouse=True)
def small_cache_and_early_chunk_groups(monkeypatch):
    monkeypatch.setattr("batchwright_projections.rows._CACHED_ROWS", 8)
    monkeypatch.setattr("batchwright.engine.scheduler.chunks._CHUNKS_DONE_PER_GROUP_CHUNK", 2)


def simulate(seeds):
    for seed in seeds:
        try:
            World(seed).run(250)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise


@pytest.mark.parametrize("first", SEEDS[::25])
def test_every_checker_holds(first):
    simulate(range(first, min(first + 25, SEEDS.stop)))


def test_a_seed_decides_everything():
    worlds = [World(7), World(7)]
    for world in worlds:
        world.run(200)
    assert worlds[0].disk.written == worlds[1].disk.written


def one_slot_too_many(patch):
    dispatch = scheduler.dispatch
    patch(
        scheduler,
        "dispatch",
        lambda state, *more: dispatch(replace(state, policy=replace(state.policy, slots=9)), *more),
    )


def holding_is_skipped(patch):
    patch(lifecycle, "TRANSITIONS", set(itertools.product(Status, Status)))
    change = lifecycle.change_status
    patch(
        admission, "change_status", lambda job, to, *more: change(job, Status.QUEUED if to == "Holding" else to, *more)
    )


def time_limits_are_ignored(patch):
    patch(
        scheduler,
        "_PLACEMENT_RULES",
        [rule for rule in scheduler._PLACEMENT_RULES if rule is not admission.enforce_time_limits],
    )


def receipts_are_ignored(patch):
    decide = reports.Settle.decide
    patch(reports.Settle, "decide", lambda self, *more: decide(reports.Settle(self.job, self.attempt, []), *more))


def a_retry_forgets_its_counts(patch):
    reopen = work._reopen
    patch(work, "_reopen", lambda job, thread, count: reopen(job, thread, count - 1))


def a_fold_is_not_pure(patch):
    ticks = itertools.count()
    patch(work, "_update_rate", lambda job, at: setattr(job.progress, "rate", float(next(ticks))))


def the_last_thread_never_ends(patch):
    original = progress._start_and_end_threads
    patch(
        progress,
        "_start_and_end_threads",
        lambda state, job, now: original(state, job, now) if job.pending or job.threads.started < 2 else [],
    )


def a_restored_job_needs_no_consent(patch):
    check = controls._check_can_run
    patch(controls, "_check_can_run", lambda state, job, allow_repeats: check(state, job, allow_repeats=True))


def a_value_is_never_erased(patch):
    patch(requests._BlockEdit, "_erase_remembered_calls", lambda self, request: None)


def every_retry_forgets(patch):
    reopen = requests._BlockEdit.reopen
    patch(requests._BlockEdit, "reopen", lambda self, numbers, forget: reopen(self, numbers, forget=True))


def a_budget_minds_letter_case(patch):
    patch(calls, "budget_of", lambda job, name: (job.options.budget or {}).get(name))


def a_webhook_is_queued_twice(patch):
    webhooks_for = commit_loop.webhooks_for
    patch(commit_loop, "webhooks_for", lambda *args: webhooks_for(*args) * 2)


def nothing_waits_for_an_undo(patch):
    for module in (pruning, undo):
        patch(module, "awaits_undo", lambda rows, job: False)


def an_undo_has_one_round(patch):
    next_round = progress.next_round
    patch(progress, "next_round", lambda state, job: [] if job.run.last_round else next_round(state, job))


def the_checkpoint_lacks_the_minutes(patch):
    patch(checkpoints, "MINUTES_A_DAY", 0)


@pytest.mark.parametrize(
    ("plant", "checker"),
    [
        (one_slot_too_many, "Caps"),
        (holding_is_skipped, "Transitions"),
        (time_limits_are_ignored, "Waits"),
        (receipts_are_ignored, "Writes"),
        (a_retry_forgets_its_counts, "Outcomes"),
        (a_fold_is_not_pure, "Replay"),
        (the_last_thread_never_ends, "Ending"),
        (a_restored_job_needs_no_consent, "Restores"),
        (a_value_is_never_erased, "Remembered"),
        (every_retry_forgets, "Remembered"),
        (a_budget_minds_letter_case, "Budgets"),
        (a_webhook_is_queued_twice, "Webhooks"),
        (nothing_waits_for_an_undo, "Undos"),
        (an_undo_has_one_round, "Rounds"),
        (the_checkpoint_lacks_the_minutes, "Pruning"),
    ],
)
def test_a_planted_bug_is_caught_by_its_checker(monkeypatch, plant, checker):
    plant(monkeypatch.setattr)
    monkeypatch.setattr("tests.simulation.world.CHECKERS", [each for each in CHECKERS if each.__name__ == checker])
    with pytest.raises(Broken, match=f"^{checker}"):
        simulate(range(100))
