"""Inserts, updates, upserts and deletes in the org. A row that the org refuses fails only the request it was for."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from batchwright.authoring.context import Row
from batchwright.authoring.errors import UsageError
from batchwright.callouts.try_later import TryLaterError
from batchwright.databases.recording.samples import change_of
from batchwright.salesforce.client import Org
from batchwright.salesforce.work import OrgMemory, RowResult, Work

_ROWS_PER_CALL = 200
_LOCK_TRIES = 6


class OrgWriter:
    def __init__(self, org: Org, memory: OrgMemory, work: Work, before_call: Callable[[], None]) -> None:
        self._org, self._memory, self._work, self._before_call = org, memory, work, before_call

    def write(
        self, verb: str, type: str, given: Iterable[Row], of: Sequence[Any] | None, key: str = "Id"
    ) -> list[str | None]:
        """Insert, update, upsert or delete rows. Return each row's id, or None if it was rejected or left out."""
        work, rows = self._work, [given] if isinstance(given, dict) else list(given)
        work.check_may_write()
        if not re.fullmatch(r"\w+/\w+", f"{type}/{key}", re.ASCII) or (of is not None and len(of) != len(rows)):
            raise UsageError("A write takes an object's API name, rows, and in `of` one record for each row.")
        owners = [self._owner(row) if of is None else work.number_of(of[place]) for place, row in enumerate(rows)]
        places = [place for place, owner in enumerate(owners) if owner is None or not work.has_failed(owner)]
        fields = [self._fields(verb, rows[place], key) for place in places]
        work.charge(writes=bool(fields), rows_written=len(fields))
        # A signature recognises a write when the transaction runs again. An insert's names its request and not its
        # values, which may differ the second time. The other verbs do no harm if they are sent twice.
        signatures = [
            repr((verb, type, owners[at], None if verb == "insert" and owners[at] else row))
            for at, row in zip(places, fields, strict=True)
        ]
        if not work.commits:
            results = self._record_only(verb, type, fields, key)
        else:
            results = self._send_once(verb, type, fields, key, signatures, [owners[at] for at in places])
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
            raise UsageError(f"A row to {verb} has no value for {key}.")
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

    def _send_once(
        self, verb: str, type: str, rows: list[Row], key: str, signatures: list[str], owners: list[int | None]
    ) -> list[RowResult]:
        """Send the rows that this attempt has not sent before, and reuse the org's earlier answers for the rest."""
        occurrences = [next(self._work.occurrences(signature)) for signature in signatures]
        written = self._memory.written
        labels = [
            self._label(type, row, owner) if verb == "insert" else None for row, owner in zip(rows, owners, strict=True)
        ]
        unsent = [
            place for place, signature in enumerate(signatures) if occurrences[place] > len(written.get(signature, ()))
        ]
        for start in range(0, len(unsent), _ROWS_PER_CALL):
            batch = unsent[start : start + _ROWS_PER_CALL]
            results: dict[int, RowResult] = {
                place: {"success": True, "id": id.decode()}
                for place in batch
                if (label := labels[place]) and (id := self._work.recall(*label))
            }
            if due := [place for place in batch if place not in results]:
                results |= zip(due, self._send(verb, type, [rows[place] for place in due], key), strict=True)
            for place in batch:
                written.setdefault(signatures[place], []).append(result := results[place])
                if result["success"] and (label := labels[place]):
                    self._memory.inserted[result["id"]] = label
        return [
            written[signature][occurrence - 1] for signature, occurrence in zip(signatures, occurrences, strict=True)
        ]

    def _label(self, type: str, row: Row, owner: int | None) -> tuple[int, str] | None:
        """Return the request and the name by which a later attempt knows an insert of just these values."""
        number = next(iter(self._work.records), None) if owner is None else owner
        name = f"salesforce\0{blake2b(repr((type, number, row)).encode(), digest_size=16).hexdigest()}"
        return None if number is None else (number, f"{name}-{next(self._work.occurrences(name))}")

    def _keep_inserts(self) -> None:
        """Keep the ids of the current requests' new records, so that the next attempt does not insert them again."""
        for id, (number, name) in list(self._memory.inserted.items()):
            if number in self._work.records and self._work.recall(number, name) != id.encode():
                self._work.remember(number, name, id.encode())

    def _forget_inserts(self, rows: list[Row]) -> None:
        """Have a later attempt insert these records again, since the job is deleting them."""
        for row in rows:
            label = self._memory.inserted.pop(row["Id"], None)
            if label and label[0] in self._work.records and self._work.recall(*label):
                self._work.remember(*label, b"")

    def _send(self, verb: str, type: str, rows: list[Row], key: str) -> list[RowResult]:
        """Send one batch of rows, trying again with growing waits for those that the org could not lock."""
        results: dict[int, RowResult] = {}
        places = list(range(len(rows)))
        for tries in range(_LOCK_TRIES):
            time.sleep(0.1 * 2**tries if tries else 0)
            try:
                results |= zip(places, self._call(verb, type, [rows[place] for place in places], key), strict=True)
            except TryLaterError:
                self._keep_inserts()
                raise
            if not (places := [place for place in places if _is_locked_out(results[place])]):
                break
        return [results[place] for place in range(len(rows))]

    def _call(self, verb: str, type: str, rows: list[Row], key: str) -> Any:
        self._before_call()
        with self._work.calling_out():
            if verb == "delete":
                self._forget_inserts(rows)
                return self._org.call(
                    "DELETE", "composite/sobjects", params={"ids": ",".join(row["Id"] for row in rows)}
                )
            path = f"composite/sobjects/{type}/{key}" if verb == "upsert" else "composite/sobjects"
            records = [{"attributes": {"type": type}, **row} for row in rows]
            return self._org.call(
                "POST" if verb == "insert" else "PATCH", path, {"allOrNone": False, "records": records}
            )

    def _record_only(self, verb: str, type: str, rows: list[Row], key: str) -> list[RowResult]:
        """Record what the write would change, for a dry run, and return made-up successes without calling the org."""
        changes = []
        for row in rows:
            before = None if verb in ("insert", "upsert") else self._memory.read.get(row["Id"]) or {"Id": row["Id"]}
            changes.append(
                change_of(type, {key: row[key]} if verb != "insert" else {}, before, None if verb == "delete" else row)
            )
            changes[-1].action = "upserted" if verb == "upsert" else changes[-1].action
        counts = Counter(change.action for change in changes)
        self._work.note_changes(type, counts, [change for change in changes if change.action != "unchanged"])
        return [{"success": True, "id": row.get("Id") or "0" * 18} for row in rows]


def _is_locked_out(result: RowResult) -> bool:
    return any(error["statusCode"] == "UNABLE_TO_LOCK_ROW" for error in result.get("errors", ()))
