"""The routes of the HTTP API that are about the service as a whole, defined once for both clients."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from batchwright.client.calls import AsOf, Call, Events, Pages, Plan, call
from batchwright.client.methods import returns, yields
from batchwright.protocol.http import EventView, HeadView, IssuedToken, LimitsView, NewSchedule
from batchwright.protocol.submission import JobClass
from batchwright_events.types import MissedPolicy
from batchwright_projections.folds.tokens import TokenView
from batchwright_projections.views.attempts import SlotsView
from batchwright_projections.views.statistics import StatisticsView
from batchwright_projections.views.types import JobView, PruneResult, ScheduleView


class ServiceRoutes:
    @returns
    def prune(self, /, **options: Any) -> Plan[PruneResult]:
        """Erase ended jobs. Give either `jobs` or `older_than_days`, and optionally `only_payloads`."""
        return call(PruneResult, "POST", "/v1/prune", options, timeout_s=None)

    @yields
    def events(self, *, job: str | None = None, after: int | None = None) -> Pages[EventView]:
        return Pages(EventView, "/v1/events", job=job, after=after, limit=1000)

    @yields
    def follow(self, *, job: str | None = None, after: int | None = None, hash: str | None = None) -> Events[EventView]:
        """Yield every event once and in order, and keep waiting for more. This survives a restart of the service.

        It raises WrongStatus if the ledger is restored meanwhile. Give the `hash` of the event at `after` to have
        that checked from the start.
        """
        return Events(EventView, "/v1/events/stream", job=job, after=after, hash=hash)

    @returns
    def head(self) -> Plan[HeadView]:
        return call(HeadView, "GET", "/v1/head")

    @returns
    def queue(self) -> Plan[list[JobView]]:
        return Pages(JobView, "/v1/queue").whole()

    @returns
    def slots(self) -> Plan[SlotsView]:
        return call(SlotsView, "GET", "/v1/slots")

    @returns
    def stats(self, minutes: int = 60, *, as_of: AsOf = None) -> Plan[StatisticsView]:
        return call(StatisticsView, "GET", "/v1/stats", params={"minutes": minutes, "as_of": as_of})

    @returns
    def limits(self) -> Plan[LimitsView]:
        return call(LimitsView, "GET", "/v1/limits")

    @returns
    def job_classes(self) -> Plan[list[JobClass]]:
        return Pages(JobClass, "/v1/job-classes").whole()

    @returns
    def schedules(self) -> Plan[list[ScheduleView]]:
        return Pages(ScheduleView, "/v1/schedules").whole()

    @returns
    def create_schedule(
        self,
        name: str,
        cron: str,
        submission: Mapping[str, Any],
        *,
        timezone: str | None = None,
        missed: MissedPolicy = "latest",
        overlap: bool = False,
    ) -> Plan[ScheduleView]:
        schedule = NewSchedule(name, cron, dict(submission), timezone, missed, overlap)
        return call(ScheduleView, "POST", "/v1/schedules", schedule)

    @returns
    def schedule(self, name: str) -> Plan[ScheduleView]:
        return call(ScheduleView, "GET", _schedule_path(name))

    @returns
    def change_schedule(self, name: str, /, **changes: Any) -> Plan[ScheduleView]:
        """Change `cron`, `timezone`, `missed` or `overlap`, merge in `params` or `options`, or replace `submission`."""
        return call(ScheduleView, "PATCH", _schedule_path(name), changes)

    @returns
    def pause_schedule(self, name: str) -> Plan[ScheduleView]:
        return call(ScheduleView, "POST", f"{_schedule_path(name)}/pause")

    @returns
    def resume_schedule(self, name: str) -> Plan[ScheduleView]:
        return call(ScheduleView, "POST", f"{_schedule_path(name)}/resume")

    @returns
    def run_schedule(self, name: str) -> Plan[JobView]:
        """Submit the schedule's job now, and return that job."""
        return call(JobView, "POST", f"{_schedule_path(name)}/run")

    @returns
    def delete_schedule(self, name: str) -> Plan[None]:
        yield Call("DELETE", _schedule_path(name))

    @returns
    def tokens(self) -> Plan[list[TokenView]]:
        return Pages(TokenView, "/v1/tokens").whole()

    @returns
    def create_token(self, name: str, role: str) -> Plan[IssuedToken]:
        return call(IssuedToken, "POST", "/v1/tokens", {"name": name, "role": role})

    @returns
    def revoke_token(self, name: str) -> Plan[None]:
        yield Call("DELETE", f"/v1/tokens/{quote(name, safe='')}")


def _schedule_path(name: str) -> str:
    return f"/v1/schedules/{quote(name, safe='')}"
