"""Inserts, updates, upserts and deletes in the org. A row that the org refuses fails only the request it was for."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import msgspec

from batchwright.authoring.context import Row
from batchwright.authoring.errors import UsageError
from batchwright.databases.recording.samples import change_of
from batchwright.salesforce.client import Org
from batchwright.salesforce.work import OrgMemory, RowResult, Work
from batchwright.salesforce.write_log import Write

_ROWS_PER_CALL = 200
_LOCK_TRIES = 6


class _Unsent(NamedTuple):
    place: int
    row: Row
    write: Write
    number: int | None  # The write goes in this request's log.


class OrgWriter:
    """Sends one transaction's writes to the org, leaving out those that an earlier run has sent."""

    def __init__(self, org: Org, memory: OrgMemory, work: Work, before_call: Callable[[], None]) -> None:
        self._org, self._memory, self._work, self._before_call = org, memory, work, before_call

    def write(
        self, verb: str, type: str, given: Iterable[Row], of: Sequence[Any] | None, key: str = "Id"
    ) -> list[str | None]:
        """Insert, update, upsert or delete rows. Return each row's id, or None if it was rejected or left out."""
        work, rows = self._work, [given] if isinstance(given, dict) else list(given)
        work.check_may_write()
        for name in (type, key):
            if not re.fullmatch(r"\w+", str(name), re.ASCII):
                raise UsageError(f"{name!r:.100} is not an API name. Write it like Contact or External_Id__c.")
        if of is not None and len(of) != len(rows):
            raise UsageError(f"There are {len(rows):,} rows, and `of` has {len(of):,} records. Give one for each row.")
        owners = [self._owner(row) if of is None else work.number_of(of[place]) for place, row in enumerate(rows)]
        places = [place for place, owner in enumerate(owners) if owner is None or not work.has_failed(owner)]
        fields = [self._fields(verb, rows[place], key) for place in places]
        work.charge(writes=bool(fields), rows_written=len(fields))
        if work.commits:
            results = self._send_once(verb, type, fields, key, [owners[place] for place in places])
        else:
            results = self._record_for_dry_run(verb, type, fields, key)
        ids: list[str | None] = [None] * len(rows)
        for place, result in zip(places, results, strict=True):
            if result["success"]:
                ids[place] = result.get("id")
            else:
                self._reject(owners[place], result["errors"])
        return ids

    def _fields(self, verb: str, row: Row, key: str) -> Row:
        """Return the fields of the row that are to be sent to the org."""
        if not isinstance(row, Mapping):
            raise UsageError(f"Rows for Salesforce are dicts; one here is a {row.__class__.__name__}.")
        if verb != "insert" and not row.get(key):
            raise UsageError(f"A row to {verb} has no value for {key}. Include that field in every row.")
        if verb == "update":  # An unchanged field may be read-only, or somebody may have edited it since.
            read, sent_fields = self._memory.read.get(row["Id"]) or {}, self._memory.sent_fields[row["Id"]]
            sent_fields.update(
                name for name, value in row.items() if name == "Id" or name not in read or read[name] != value
            )
            return {name: value for name, value in row.items() if name in sent_fields}
        return {"Id": row["Id"]} if verb == "delete" else dict(row)

    def _owner(self, row: Row) -> int | None:
        """Return the number of the request that a row was written for, or None if that is unclear.

        A row belongs to a record if it is that record, or holds the record's Id.
        """
        work = self._work
        with suppress(UsageError):
            return next(iter(work.records)) if len(work.records) == 1 else work.number_of(row)
        cells = {cell for cell in row.values() if isinstance(cell, str)} if isinstance(row, Mapping) else set()
        found = [
            number
            for number, record in work.records.items()
            if isinstance(record, Mapping) and record.get("Id") in cells
        ]
        return found[0] if len(found) == 1 else None

    def _reject(self, owner: int | None, errors: list[dict[str, Any]]) -> None:
        message = " ".join(f"{each['statusCode']}: {each['message']}" for each in errors)
        self._work.reject(owner, [(each["statusCode"], each.get("fields")) for each in errors], message)

    def _send_once(self, verb: str, type: str, rows: list[Row], key: str, owners: list[int | None]) -> list[RowResult]:
        """Send the rows that no earlier run has sent, and reuse the org's earlier answers for the rest."""
        work, memory = self._work, self._memory
        if None in owners and work.records and memory.first_request is None:
            memory.first_request = next(iter(work.records))
        results: dict[int, RowResult] = {}
        unsent = []
        for place, (row, owner) in enumerate(zip(rows, owners, strict=True)):
            number = memory.first_request if owner is None and work.records else owner
            write, log = Write.of(verb, type, row, is_owned=owner is not None), memory.log_of(number, work)
            log.begin(work.run)
            earlier, is_repeat = log.match(write, differs_from_org=verb == "update" and self._differs_from_org(row))
            if is_repeat and number is not None:
                work.list_as_repeated(number)
            if earlier:
                results[place] = {"success": True, "id": earlier.id}
            else:
                unsent.append(_Unsent(place, row, write, number))
        for start in range(0, len(unsent), _ROWS_PER_CALL):
            results |= self._send(verb, type, unsent[start : start + _ROWS_PER_CALL], key)
        return [results[place] for place in range(len(rows))]

    def _differs_from_org(self, row: Row) -> bool:
        read = {} if row["Id"] in self._memory.restored else self._memory.read.get(row["Id"]) or {}
        return any(read.get(name, value) != value for name, value in row.items())

    def _send(self, verb: str, type: str, batch: list[_Unsent], key: str) -> dict[int, RowResult]:
        """Send one batch of rows, trying again with growing waits for those that the org could not lock."""
        results: dict[int, RowResult] = {}
        for tries in range(_LOCK_TRIES):
            time.sleep(0.1 * 2**tries if tries else 0)
            self._before_call()
            with self._calling_for(batch):
                answers = self._call(verb, type, [each.row for each in batch], key)
                results |= zip((each.place for each in batch), answers, strict=True)
                self._keep([each for each in batch if results[each.place]["success"]], results)
            if not (batch := [each for each in batch if _is_locked_out(results[each.place])]):
                break
        return results

    @contextmanager
    def _calling_for(self, batch: list[_Unsent]) -> Iterator[None]:
        """Wrap a call and the keeping of its answer. If the block fails, the call counts for its rows' requests."""
        with ExitStack() as stack:
            if not all(each.write.is_owned for each in batch):  # The chunk may be divided before it runs again.
                stack.enter_context(self._work.calling_out())
            for number in {each.number for each in batch if each.number is not None}:
                stack.enter_context(self._work.remembering(number))
            yield

    def _keep(self, taken: list[_Unsent], results: dict[int, RowResult]) -> None:
        """Put the rows that the org has taken in their requests' logs, and in the ledger."""
        work, memory = self._work, self._memory
        writes: defaultdict[int | None, list[Write]] = defaultdict(list)
        for place, row, write, number in taken:
            write.id = results[place].get("id") or row.get("Id")
            record = memory.read.get(write.id or "")
            if record and number is not None and work.id_of(number) == write.id:
                write.record = msgspec.json.encode(record)
            writes[number].append(write)
        entries = {number: memory.log_of(number, work).add(each) for number, each in writes.items()}
        work.remember([(number, *entry) for number, entry in entries.items() if number is not None])

    def _call(self, verb: str, type: str, rows: list[Row], key: str) -> Any:
        if verb == "delete":
            return self._org.call("DELETE", "composite/sobjects", params={"ids": ",".join(row["Id"] for row in rows)})
        path = f"composite/sobjects/{type}/{key}" if verb == "upsert" else "composite/sobjects"
        records = [{"attributes": {"type": type}, **row} for row in rows]
        return self._org.call("POST" if verb == "insert" else "PATCH", path, {"allOrNone": False, "records": records})

    def _record_for_dry_run(self, verb: str, type: str, rows: list[Row], key: str) -> list[RowResult]:
        """Record what the write would change, for a dry run, and return made-up successes without calling the org."""
        changes = []
        for row in rows:
            before = None if verb in ("insert", "upsert") else self._memory.read.get(row["Id"]) or {"Id": row["Id"]}
            row_key = {} if verb == "insert" else {key: row[key]}
            change = change_of(type, row_key, before, None if verb == "delete" else row)
            if verb == "upsert":
                change.action = "upserted"
            changes.append(change)
        counts = Counter(change.action for change in changes)
        self._work.note_changes(type, counts, [change for change in changes if change.action != "unchanged"])
        return [{"success": True, "id": row.get("Id") or "0" * 18} for row in rows]


def _is_locked_out(result: RowResult) -> bool:
    return any(error["statusCode"] == "UNABLE_TO_LOCK_ROW" for error in result.get("errors", ()))
