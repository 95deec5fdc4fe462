"""`ctx.salesforce`: the org, as one transaction of a job uses it."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

from batchwright.authoring.context import Params, Row
from batchwright.authoring.errors import SalesforceError, UsageError
from batchwright.authoring.query import Soql
from batchwright.databases.dry_run import change_of
from batchwright.settings import SALESFORCE
from batchwright.sources.soql import Select, bind
from batchwright.worker.failures import cause_of, clean
from batchwright.worker.unit_of_work import UnitOfWork
from batchwright_events.facts import Failure, KeyedSource
from batchwright_events.statuses import Kind

_ROWS_A_CALL = 200
_LOCK_TRIES = 6

Result = dict[str, Any]  # the org's answer for one row: id, success and errors


class OrgSession:
    """`unit` gives the unit of work, and raises once the method that was given this session has ended."""

    def __init__(self, unit: Callable[[], UnitOfWork]) -> None:
        self._open_unit, scope = unit, unit().scope
        self._memory = scope.org_memory
        self._org = scope.environment.org(scope.spec.databases.get(SALESFORCE))

    @property
    def _unit(self) -> UnitOfWork:
        return self._open_unit()

    def query(self, soql: str, params: Params = None) -> list[Row]:
        self._unit.charge(queries=1)
        rows = list(self.read_freely(bind(soql, params)))
        self._unit.charge(rows_read=len(rows))
        return rows

    def insert(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]:
        return self._write("insert", type, rows, of)

    def update(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]:
        return self._write("update", type, rows, of)

    def upsert(self, type: str, rows: Iterable[Row], *, key: str, of: Sequence[Any] | None = None) -> list[str | None]:
        return self._write("upsert", type, rows, of, key)

    def delete(self, type: str, rows: Iterable[Row], *, of: Sequence[Any] | None = None) -> list[str | None]:
        return self._write("delete", type, rows, of)

    def read_freely(self, text: str) -> Iterator[Row]:
        """Not counted as one of the job's queries."""
        return self._org.query(text, self._before_call)

    def read_afresh(self, source: KeyedSource, ids: list[str], chunk: Callable[[], list[str]]) -> list[Row | None]:
        """Read the whole chunk in one call, even where its requests run one by one."""
        read = self._memory.read
        with self._memory.reading:
            if any(id not in read for id in ids):
                wanted = chunk()
                queries = Select(Soql(source.sql)).records(wanted)
                read |= dict.fromkeys(wanted) | {row["Id"]: row for text in queries for row in self.read_freely(text)}
        return [deepcopy(read[id]) for id in ids]

    def _before_call(self) -> None:
        self._unit.check_may_call()
        self._unit.charge(salesforce_calls=1)

    def _write(
        self, verb: str, type: str, given: Iterable[Row], of: Sequence[Any] | None, key: str = "Id"
    ) -> list[str | None]:
        unit, rows = self._unit, [given] if isinstance(given, dict) else list(given)
        unit.transaction.check_may_write()
        if not re.fullmatch(r"\w+/\w+", f"{type}/{key}", re.ASCII) or (of is not None and len(of) != len(rows)):
            raise UsageError("A write takes an object's API name, rows, and in `of` one record for each row.")
        owners = [self._owner(row) if of is None else unit.number_of(of[place]) for place, row in enumerate(rows)]
        places = [place for place, owner in enumerate(owners) if owner is None or not unit.results.has_failed(owner)]
        fields = [self._fields(verb, rows[place], key) for place in places]
        unit.charge(writes=bool(fields), rows_written=len(fields))
        # An insert is known by its request, since its values may differ the second time; the others do no harm twice.
        marks = [
            repr((verb, type, owners[at], None if verb == "insert" and owners[at] else row))
            for at, row in zip(places, fields, strict=True)
        ]
        if unit.scope.mode.is_dry_run:
            results = self._rehearse(verb, type, fields, key)
        else:
            results = self._send_once(verb, type, fields, key, marks)
        ids: list[str | None] = [None] * len(rows)
        for place, result in zip(places, results, strict=True):
            if result["success"]:
                ids[place] = result.get("id")
            else:
                self._reject(owners[place], result["errors"])
        return ids

    def _fields(self, verb: str, row: Row, key: str) -> Row:
        if not isinstance(row, Mapping):
            raise UsageError(f"Rows for Salesforce are dicts; one here is a {row.__class__.__name__}.")
        if verb != "insert" and not row.get(key):
            raise UsageError(f"A row to {verb} has no value for {key}.")
        if verb == "update":  # what it has not changed may be read-only, or have been edited by somebody since
            read, touched = self._memory.read.get(row["Id"]) or {}, self._memory.touched[row["Id"]]
            touched.update(
                name for name, value in row.items() if name == "Id" or name not in read or read[name] != value
            )
            return {name: value for name, value in row.items() if name in touched}
        return {"Id": row["Id"]} if verb == "delete" else dict(row)

    def _owner(self, row: Row) -> int | None:
        """The request that a row was written for: the one that it is, or whose Id it holds."""
        unit = self._unit
        with suppress(UsageError):
            return next(iter(unit.records)) if len(unit.records) == 1 else unit.number_of(row)
        cells = {cell for cell in row.values() if isinstance(cell, str)} if isinstance(row, Mapping) else set()
        found = [
            number
            for number, record in unit.records.items()
            if isinstance(record, Mapping) and record.get("Id") in cells
        ]
        return found[0] if len(found) == 1 else None

    def _reject(self, owner: int | None, errors: list[dict[str, Any]]) -> None:
        message = " ".join(f"{each['statusCode']}: {each['message']}" for each in errors)
        if owner is None or self._unit.scope.spec.kind is not Kind.BATCHABLE:
            raise SalesforceError(message)
        cause = cause_of([(each["statusCode"], each.get("fields")) for each in errors])
        self._unit.fail_request(owner, Failure(cause, "SalesforceError", clean(message)))

    def _send_once(self, verb: str, type: str, rows: list[Row], key: str, marks: list[str]) -> list[Result]:
        turns = [next(self._unit.org_turns[mark]) for mark in marks]
        written = self._memory.written
        fresh = [place for place, mark in enumerate(marks) if turns[place] > len(written.get(mark, ()))]
        for start in range(0, len(fresh), _ROWS_A_CALL):
            batch = fresh[start : start + _ROWS_A_CALL]
            for place, result in zip(batch, self._send(verb, type, [rows[place] for place in batch], key), strict=True):
                written.setdefault(marks[place], []).append(result)
        return [written[mark][turn - 1] for mark, turn in zip(marks, turns, strict=True)]

    def _send(self, verb: str, type: str, rows: list[Row], key: str) -> list[Result]:
        results: dict[int, Result] = {}
        places = list(range(len(rows)))
        for tries in range(_LOCK_TRIES):
            time.sleep(0.1 * 2**tries if tries else 0)
            results |= zip(places, self._call(verb, type, [rows[place] for place in places], key), strict=True)
            if not (places := [place for place in places if _is_locked_out(results[place])]):
                break
        return [results[place] for place in range(len(rows))]

    def _call(self, verb: str, type: str, rows: list[Row], key: str) -> Any:
        self._before_call()
        with self._unit.calling_out():
            if verb == "delete":
                return self._org.call(
                    "DELETE", "composite/sobjects", params={"ids": ",".join(row["Id"] for row in rows)}
                )
            path = f"composite/sobjects/{type}/{key}" if verb == "upsert" else "composite/sobjects"
            records = [{"attributes": {"type": type}, **row} for row in rows]
            return self._org.call(
                "POST" if verb == "insert" else "PATCH", path, {"allOrNone": False, "records": records}
            )

    def _rehearse(self, verb: str, type: str, rows: list[Row], key: str) -> list[Result]:
        changes = []
        for row in rows:
            before = None if verb in ("insert", "upsert") else self._memory.read.get(row["Id"]) or {"Id": row["Id"]}
            changes.append(
                change_of(type, {key: row[key]} if verb != "insert" else {}, before, None if verb == "delete" else row)
            )
            changes[-1].action = "upserted" if verb == "upsert" else changes[-1].action
        counts = Counter(change.action for change in changes)
        self._unit.would_write(type, counts, [change for change in changes if change.action != "unchanged"])
        return [{"success": True, "id": row.get("Id") or "0" * 18} for row in rows]


def _is_locked_out(result: Result) -> bool:
    return any(error["statusCode"] == "UNABLE_TO_LOCK_ROW" for error in result.get("errors", ()))
