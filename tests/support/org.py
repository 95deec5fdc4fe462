"""A stand-in for a Salesforce org that follows its documented REST protocol. SQLite answers the tests' simple SOQL."""

import itertools
import json
import re
import sqlite3
import threading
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


class Org(Web):
    """The stand-in org's HTTP server.

    A test may set `before` to answer a call in the org's place, and `judge` to return an error code for a record.
    """

    def __init__(self, accounts=0, page_size=2_000):
        super().__init__(self._answer)
        self.settings = {"url": self.url, "client_id": "id", "client_secret": SECRET}
        self.before, self.judge, self.page_size = lambda call: None, lambda record: None, page_size
        self.sessions, self._cursors, self._ids, self._lock = set(), {}, itertools.count(1), threading.Lock()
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
        if len(call.path + urlencode(call.query)) > 16_384:
            raise Refused(414, "")
        path = call.path.removeprefix("/services/data/v62.0/")
        if path.startswith("query"):
            return self._page(self._select(call.query["q"]) if path == "query" else self._cursors.pop(call.path))
        if call.method == "DELETE":
            return [self._delete(id) for id in call.query["ids"].split(",")]
        records = json.loads(call.body)["records"]
        assert len(records) <= 200
        return [self._save(record, call.method, *path.split("/")[3:]) for record in records]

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
                raise Refused(400, [{"errorCode": "MALFORMED_QUERY", "message": message}])

    def _select(self, soql):
        self._check(soql)
        child = re.search(r", \(SELECT (.*?) FROM Contacts\)", soql)
        sql = soql.replace(child[0], ", Id AS Contacts") if child else soql
        sql = sql.replace("Account.Name", "AccountId AS Account").replace("FIELDS(ALL)", "*")
        sql = re.sub(r"\\(.)", lambda escape: {"'": "''", "n": "\n"}.get(escape[1], escape[1]), sql)
        try:
            rows = self.data.execute(sql).fetchall()
        except sqlite3.Error as error:
            raise Refused(400, [{"errorCode": "MALFORMED_QUERY", "message": str(error)}]) from None
        for row in rows:
            if child:
                children = self._select(f"SELECT {child[1]} FROM Contact WHERE AccountId = '{row['Contacts']}'")
                row["Contacts"] = self._page(children) if children else None
            if row.get("Account"):
                [row["Account"]] = self._select(f"SELECT Name FROM Account WHERE Id = '{row['Account']}'")
        return [{"attributes": {"type": "any"}, **row} for row in rows]

    def _save(self, record, method, key="Id"):
        type = record.pop("attributes")["type"]
        if code := self.judge(record) or ("CreatedDate" in record and "INVALID_FIELD_FOR_INSERT_UPDATE"):
            return {"success": False, "errors": [{"statusCode": code, "message": "The org says no.", "fields": []}]}
        found = (
            method == "PATCH" and self.data.execute(f"SELECT Id FROM {type} WHERE {key} = ?", [record[key]]).fetchone()
        )
        if not found:
            return {"id": self.add(type, **record), "success": True, "errors": []}
        self.data.execute(
            f"UPDATE {type} SET {', '.join(f'{name} = ?' for name in record)} WHERE Id = ?",
            [*record.values(), found["Id"]],
        )
        return {"id": found["Id"], "success": True, "errors": []}

    def _delete(self, id):
        for type in PREFIXES:
            self.data.execute(f"DELETE FROM {type} WHERE Id = ?", [id])
        return {"id": id, "success": True, "errors": []}
