"""A stand-in for a Salesforce org that follows its documented REST protocol. SQLite answers the tests' simple SOQL."""

import itertools
import json
import re
import sqlite3
import threading
from collections import Counter
from urllib.parse import parse_qsl, urlencode

from tests.support.web import Web

SECRET = "the-client-secret"
PREFIXES = {"Account": "001", "Contact": "003"}
_SCHEMA = """
CREATE TABLE Account (Id PRIMARY KEY, Name, Type, AnnualRevenue, Tier__c, Code__c UNIQUE,
    CreatedDate DEFAULT '2026-01-01');
CREATE TABLE Contact (Id PRIMARY KEY, LastName, AccountId);
"""


class Refused(Exception):
    pass


def _malformed(code, message):
    return Refused(400, [{"errorCode": code, "message": message}])


def _rejection(code):
    return {"success": False, "errors": [{"statusCode": code, "message": "The org says no.", "fields": []}]}


class Org(Web):
    """The stand-in org's HTTP server.

    A test may set `before` to answer a call in the org's place, and `judge` to return an error code for a record.
    `taken` counts the writes that the org has carried out, by verb and Id.
    """

    def __init__(self, accounts=0, page_size=2_000):
        super().__init__(self._answer)
        self.settings = {"url": self.url, "client_id": "id", "client_secret": SECRET}
        self.before, self.judge, self.page_size = lambda call: None, lambda record: None, page_size
        self.sessions, self._cursors, self._ids, self._lock = set(), {}, itertools.count(1), threading.Lock()
        self.taken = Counter()
        self.data = sqlite3.connect(":memory:", check_same_thread=False)
        self.data.row_factory = lambda cursor, row: dict(
            zip((each[0] for each in cursor.description), row, strict=True)
        )
        self.data.executescript(_SCHEMA)
        for number in range(1, accounts + 1):
            self.add("Account", Name=f"Account {number}", Type="Customer", AnnualRevenue=number * 2_000)

    def close(self):
        super().close()
        self.data.close()

    def add(self, type, **fields):
        fields["Id"] = f"{PREFIXES[type]}{next(self._ids):015}"
        self.data.execute(
            f"INSERT INTO {type} ({', '.join(fields)}) VALUES ({', '.join('?' * len(fields))})", [*fields.values()]
        )
        return fields["Id"]

    def column(self, name, type="Account"):
        return [row[name] for row in self.data.execute(f"SELECT {name} FROM {type} ORDER BY Id")]

    def written(self):
        """Return the records that were sent in each write call."""
        return [json.loads(call.body)["records"] for call in self.calls if "composite" in call.path and call.body]

    def _answer(self, call):
        if instead := self.before(call):
            return instead
        with self._lock:
            try:
                return 200, json.dumps(self._route(call)), {"Sforce-Limit-Info": f"api-usage={len(self.calls)}/100000"}
            except Refused as refusal:
                status, body = refusal.args
                return status, json.dumps(body)

    def _route(self, call):
        if call.path == "/services/oauth2/token":
            if dict(parse_qsl(call.body.decode())) != {
                "grant_type": "client_credentials",
                "client_id": "id",
                "client_secret": SECRET,
            }:
                raise Refused(400, {"error": "invalid_client", "error_description": "invalid client credentials"})
            self.sessions.add(token := f"session-{len(self.calls)}")
            return {"access_token": token, "instance_url": self.url}
        if call.headers["Authorization"].removeprefix("Bearer ") not in self.sessions:
            raise Refused(401, [{"errorCode": "INVALID_SESSION_ID", "message": "Session expired or invalid"}])
        if len(f"{call.path}?{urlencode(call.query)}") > 16_384:
            raise Refused(414, "")
        match call.method, call.path.removeprefix("/services/data/v62.0/").split("/"):
            case "GET", ["query"]:
                return self._page(self._select(call.query["q"]))
            case "GET", ["query", _] if call.path in self._cursors:
                return self._page(self._cursors[call.path])
            case "DELETE", ["composite", "sobjects"]:
                return [self._delete(id) for id in self._at_most_200(call.query["ids"].split(","))]
            case "POST" | "PATCH", ["composite", "sobjects"]:
                return [self._save(each, "insert" if call.method == "POST" else "update") for each in self._rows(call)]
            case "PATCH", ["composite", "sobjects", _, key]:
                return [self._save(each, "upsert", key) for each in self._rows(call)]
        raise Refused(404, [{"errorCode": "NOT_FOUND", "message": "The requested resource does not exist"}])

    def _at_most_200(self, items):
        if len(items) > 200:
            raise _malformed("EXCEEDED_ID_LIMIT", "record limit reached. cannot submit more than 200 records")
        return items

    def _rows(self, call):
        """Return a call's records. One unknown object or field has the whole call refused."""
        records = self._at_most_200(json.loads(call.body)["records"])
        for type, names in {(record["attributes"]["type"], tuple(record)) for record in records}:
            if not (columns := {row["name"].lower() for row in self.data.execute(f"PRAGMA table_info({type})")}):
                raise _malformed("INVALID_TYPE", f"sObject type '{type}' is not supported.")
            if unknown := [name for name in names if name.lower() not in {*columns, "attributes"}]:
                raise _malformed("INVALID_FIELD", f"No such column '{unknown[0]}' on sobject of type {type}")
        return records

    def _page(self, records):
        page = {"totalSize": len(records), "done": len(records) <= self.page_size, "records": records[: self.page_size]}
        if not page["done"]:
            page["nextRecordsUrl"] = f"/services/data/v62.0/query/01g{next(self._ids)}-{self.page_size}"
            self._cursors[page["nextRecordsUrl"]] = records[self.page_size :]
        return page

    def _check(self, soql):
        """Refuse what SQLite would answer and an org would not."""
        fields = re.sub(r"\(SELECT .*?\)|\ba\.", "", soql).partition(" FROM ")[0].removeprefix("SELECT ").split(", ")
        condition = re.sub(r"'(?:[^'\\]|\\.)*'", "''", soql).partition(" WHERE ")[2]
        befores = [condition[: found.start()] for found in re.finditer(r"IN \(SELECT", condition)]
        ids = re.search(r"\bId IN \(('.*?)\)", soql)
        limit = re.search(r"LIMIT (\d+)$", soql)
        most = int(limit[1]) if limit else ids[1].count(",") + 1 if ids else 201
        for is_wrong, message in [
            (fields.count("Id") + fields.count("FIELDS(ALL)") > 1, "duplicate field selected: Id"),
            (any(text.count("(") > text.count(")") for text in befores), "Semi join sub-selects must be top level"),
            ("FIELDS(ALL)" in fields and most > 200, "The SOQL FIELDS function must have a LIMIT of at most 200"),
        ]:
            if is_wrong:
                raise _malformed("MALFORMED_QUERY", message)

    def _select(self, soql):
        self._check(soql)
        child = re.search(r", \(SELECT (.*?) FROM Contacts\)", soql)
        sql = soql.replace(child[0], ", Id AS Contacts") if child else soql
        sql = sql.replace("Account.Name", "AccountId AS Account").replace("FIELDS(ALL)", "*")
        sql = re.sub(r"\\(.)", lambda escape: {"'": "''", "n": "\n"}.get(escape[1], escape[1]), sql)
        try:
            rows = self.data.execute(sql).fetchall()
        except sqlite3.Error as error:
            raise _malformed("MALFORMED_QUERY", str(error)) from None
        for row in rows:
            if child:
                children = self._select(f"SELECT {child[1]} FROM Contact WHERE AccountId = '{row['Contacts']}'")
                row["Contacts"] = self._page(children) if children else None
            if row.get("Account"):
                [row["Account"]] = self._select(f"SELECT Name FROM Account WHERE Id = '{row['Account']}'")
        return [{"attributes": {"type": "any"}, **row} for row in rows]

    def _save(self, record, verb, key="Id"):
        type = record.pop("attributes")["type"]
        is_read_only = "CreatedDate" in record or (verb == "insert" and "Id" in record)
        if code := self.judge(record) or (is_read_only and "INVALID_FIELD_FOR_INSERT_UPDATE"):
            return _rejection(code)
        found = (
            verb != "insert" and self.data.execute(f"SELECT Id FROM {type} WHERE {key} = ?", [record[key]]).fetchone()
        )
        if verb == "update" and not found:
            return _rejection("ENTITY_IS_DELETED")
        try:
            if found:
                assignments = ", ".join(f"{name} = ?" for name in record)
                self.data.execute(f"UPDATE {type} SET {assignments} WHERE Id = ?", [*record.values(), found["Id"]])
            return self._take(verb, found["Id"] if found else self.add(type, **record))
        except sqlite3.IntegrityError:
            return _rejection("DUPLICATE_VALUE")

    def _delete(self, id):
        if any(self.data.execute(f"DELETE FROM {type} WHERE Id = ?", [id]).rowcount for type in PREFIXES):
            return self._take("delete", id)
        return _rejection("ENTITY_IS_DELETED")

    def _take(self, verb, id):
        self.taken[verb, id] += 1
        return {"id": id, "success": True, "errors": []}
