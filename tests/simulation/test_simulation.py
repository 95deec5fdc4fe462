"""Seeded simulations of the engine, and planted bugs that show that each checker works.

Run one seed with `SEEDS=417:418 pytest tests/simulation`, or many more with `SEEDS=0:20000`.
"""

import itertools
import os
from dataclasses import replace

import pytest

from batchwright.engine import lifecycle
from batchwright.engine.commands import reports
from batchwright.engine.scheduler import admission, progress, scheduler
from batchwright_events.statuses import Status
from batchwright_projections.folds import work
from tests.simulation import checkers
from tests.simulation.checkers import Broken
from tests.simulation.world import World

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:300").split(":")))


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
    assert worlds[0].disk.log == worlds[1].disk.log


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
    ],
)
def test_a_planted_bug_is_caught_by_its_checker(monkeypatch, plant, checker):
    plant(monkeypatch.setattr)
    monkeypatch.setattr("tests.simulation.world.CHECKERS", [getattr(checkers, checker)])
    with pytest.raises(Broken, match=f"^{checker}"):
        simulate(range(100))
