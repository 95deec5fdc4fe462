import json
import re

import httpx2
import pytest

from batchwright import Client, Refusal
from batchwright.api.app import ROUTES
from tests.support import hostile
from tests.support.databases import PASSWORD
from tests.support.services import TOKEN, command

OPEN = {"/healthz", "/readyz", "/", "/assets/{name}", "/session", "/docs", "/openapi.json"}


def least_role(route):
    """Return the role that a route must require. This is independent of the route table, to catch mistakes there."""
    if route.path in OPEN:
        return None
    if route.path.startswith(("/v1/tokens", "/v1/prune")):
        return "admin"
    return "viewer" if route.method == "GET" and route.path != "/v1/rows/changes" else "operator"


def test_every_route_admits_just_the_roles_that_it_should(service, client):
    roles = [None, "viewer", "operator", "admin"]
    tokens = {None: "wrong"} | {role: client.create_token(f"a {role}", role).token for role in roles[1:]}
    for route in ROUTES:
        path, needed = re.sub(r"{\w+}", "1", route.path), least_role(route)
        for role, token in tokens.items():
            with service.http.stream(route.method, path, headers={"Authorization": f"Bearer {token}"}) as reply:
                expected = None if roles.index(role) >= roles.index(needed) else 403 if role else 401
                assert (reply.status_code if reply.status_code in (401, 403) else None) == expected, (route.path, role)
    assert httpx2.get(f"{service.url}/v1/jobs", verify=False).status_code == 401


def test_a_token_names_its_actor_is_stored_hashed_and_ends_when_revoked(service, client):
    token = client.create_token("ops", "operator").token
    with Client(service.url, token) as ops:
        assert ops.submit("Wait").created_by == "ops"
        events = ops.follow(after=2)
        assert next(events).actor == "ops"
        client.revoke_token("ops")
        with pytest.raises(Refusal, match="revoked"):
            list(events)
    assert (client.tokens(), any(token.encode() in file.read_bytes() for file in service.folder.glob("ledger*"))) == (
        [],
        False,
    )
    for name in ("system", "Admin", "a\nb"):
        with pytest.raises(Refusal):
            client.create_token(name, "viewer")


def test_tokens_from_the_command_line(service, tmp_path):
    service.stop()
    token = command("token", "create", "ci", "--role", "operator", cwd=tmp_path).stdout.strip()
    assert [each["role"] for each in json.loads(command("token", "list", "--json", cwd=tmp_path).stdout)] == [
        "operator"
    ]
    assert (service.folder / "token").stat().st_mode & 0o777 == 0o600
    service.start()
    assert (
        command(
            "token", "revoke", "ci", cwd=tmp_path, env={"BATCHWRIGHT_TOKEN": token, "BATCHWRIGHT_URL": service.url}
        ).returncode
        == 2
    )


def test_secrets_reach_no_event_log_or_error(process, postgres):
    smtp = {"smtp_host": "127.0.0.1", "smtp_from": "a@example.com", "smtp_password": "mail-passw0rd"}
    service = process(jobs=[hostile.__file__], db=postgres, **smtp)
    job = service.run("Leaky", records=[False, True])
    assert (job.failed, ":***@" in job.extended_status, ":***@" in job.result["database"]) == (1, True, True)
    service.stop()
    written = "".join(service.log).encode() + (service.folder / "ledger.sqlite").read_bytes()
    assert b"***" in written
    assert [secret for secret in (PASSWORD, TOKEN, "mail-passw0rd") if secret.encode() in written] == []
