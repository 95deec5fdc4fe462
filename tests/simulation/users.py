"""Simulated users, who send any command at any time."""

from datetime import timedelta

from batchwright.engine.commands import controls, schedules
from batchwright.engine.commands.options import ChangeOptions
from batchwright.engine.commands.submissions import Start, Submit
from batchwright.engine.commands.undo import Undo
from batchwright.protocol.submission import NewJob
from batchwright_events.options import Fixed, Options, Until, Window
from batchwright_events.statuses import ENDED, Kind
from batchwright_events.types import Code, Page, Spec

METHODS = ["finish", "before_job", "after_job", "before_thread", "after_thread", "on_error", "on_end"]


class Users:
    def __init__(self, world):
        self._world, self._chance, self._schedules = world, world.chance, []

    def act(self):
        world, pick = self._world, self._chance.choice
        if not world.ids or self._chance.random() < 0.25:
            return world.send(Submit(self.new_job(), "user"), "user")
        id, repeats = pick(world.ids[-6:]), pick([False, True])
        if self._chance.random() < 0.2 and (command := self._act_on_ended_job()):
            return world.send(command, "user")
        retry = {"isolate": pick([None, True]), "batch_size": pick([None, 2]), "finish": pick([False, True])}
        commands = [
            controls.Abort(id),
            controls.Pause(id),
            *[controls.Resume(id, pick([None, True]), repeats)] * 3,
            *[controls.Retry(id, allow_repeats=repeats, **retry)] * 2,
            controls.Move(id, pick(["front", "end"])),
            ChangeOptions(id, {"threads": pick([1, 2, 5])}),
            ChangeOptions(id, {"time_limit": self._time_limit()}),
            ChangeOptions(id, {"scheduled_at": pick([None, world.at + timedelta(seconds=20)])}),
            ChangeOptions(id, {"after": pick([None, *world.ids[-3:]])}),
            ChangeOptions(id, {"budget": self._budget()}),
            Start(id),
        ]
        if self._schedules and self._chance.random() < 0.15:
            name = pick(self._schedules)
            commands = [
                schedules.PauseSchedule(name),
                schedules.ResumeSchedule(name),
                schedules.RunSchedule(name),
                schedules.ChangeSchedule(name, {"cron": "@hourly"}, pick([None, self.new_job()])),
            ]
        if len(self._schedules) < 2 and self._chance.random() < 0.1:
            self._schedules.append(name := f"schedule {len(self._schedules)}")
            cron, missed = pick([("0 * * * *", "skip"), ("*/5 * * * *", "latest"), ("30 2 * * *", "all")])
            commands = [
                schedules.CreateSchedule(name, cron, "Europe/Oslo", missed, pick([False, True]), self.new_job())
            ]
        return world.send(pick(commands), "user")

    def _act_on_ended_job(self):
        """Return a command that would seldom be accepted for a job that was picked blindly, or None."""
        world, pick, commands = self._world, self._chance.choice, []
        for job in map(world.job, world.ids):
            if job.options.undoable and (job.status in ENDED or self._chance.random() < 0.1):
                options = Options(batch_size=pick([1, 10]), threads=pick([1, 2]), undoable=True)
                spec = Spec("Job", Kind.BATCHABLE, {}, options, Code("undo"), undoes=job.id)
                commands.append(Undo(job.id, NewJob(spec), "user", []))
            if job.counts.failed and job.code.callouts:
                commands.append(controls.Retry(job.id, forget=pick([False, True])))
                commands.append(controls.CorrectInput(job.id, self._chance.randint(1, 3), "corrected"))
        return pick(commands or [None])

    def unblock_jobs(self):
        """Send the commands without which some job would never end, and return whether there were any."""
        world = self._world
        commands = [schedules.DeleteSchedule(name) for name in self._schedules]
        self._schedules = []
        for job in map(world.job, world.ids):
            if job.status == "New":
                commands.append(controls.Pause(job.id))
            elif job.status == "Paused":
                commands += [ChangeOptions(job.id, {"budget": None}), controls.Resume(job.id, allow_repeats=True)]
            elif job.wait and job.wait.reason == "after":
                predecessor = world.job(job.options.after)
                if not predecessor or (predecessor.status in ENDED and predecessor.outcome != "Success"):
                    commands.append(controls.Abort(job.id))
        for command in commands:
            world.send(command, "user")
        return bool(commands)

    def new_job(self, kind=None):
        chance, world = self._chance, self._world
        kind = kind or chance.choice(
            [Kind.BATCHABLE, Kind.BATCHABLE, Kind.REQUEST_JOB, Kind.REQUEST_JOB, Kind.QUEUEABLE]
        )

        def rarely(value):
            return value if chance.random() < 0.12 else None

        pays = kind is not Kind.QUEUEABLE and chance.random() < 0.25
        options = Options(
            batch_size=chance.choice([1, 1, 3, 10, "auto"]),
            rest_ratio=rarely(chance.choice([1, 500])),
            threads=chance.choice([1, 1, 2, 4]),
            concurrency=chance.choice([1, 3]) if kind is Kind.REQUEST_JOB else 1,
            thread_size_threshold=rarely(7),
            isolate=chance.random() < 0.3,
            max_attempts=chance.choice([1, 1, 3]),
            max_failures=rarely(3),
            scheduled_at=rarely(world.at + timedelta(seconds=20)),
            after=rarely(chance.choice(world.ids or [None])),
            pause_after=rarely(4),
            rate_limit=rarely(2.0),
            lock=rarely("lock"),
            time_limit=rarely(self._time_limit()),
            budget=self._budget() if pays else None,
            undoable=chance.random() < 0.3,
        )
        methods = [
            name for name in METHODS if chance.random() < 0.3 and (name != "finish" or kind is not Kind.QUEUEABLE)
        ]
        spec = Spec("Job", kind, {}, options, Code("code", methods, pays), databases={"default": "sqlite:///db"})
        if kind is not Kind.QUEUEABLE and chance.random() < 0.5:
            return NewJob(spec)
        count, spec.origin = 1 if kind is Kind.QUEUEABLE else chance.choice([1, 5, 30, 70]), "requests"
        due = {chance.randrange(count): world.at + timedelta(seconds=chance.choice([2, 50]))}
        return NewJob(spec, [Page(count, b"", rarely(due) or {})], start=chance.random() < 0.9)

    def _budget(self):
        return self._chance.choice([None, {"usd": 1}, {"usd": 4, "tokens": 2}])

    def _time_limit(self):
        limits = [
            Fixed(10),
            Until(self._world.at + timedelta(seconds=30)),
            Window("22:00", "02:30", "Europe/Oslo"),
            None,
        ]
        return self._chance.choice(limits)
