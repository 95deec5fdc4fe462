"""Forwards commands from a follower to the leader."""

import anyio
import httpx2
from starlette.requests import Request
from starlette.responses import Response

from batchwright.app.roles import Follower
from batchwright.app.service import Service
from batchwright.refusal import Unavailable
from batchwright_events.tasks import task_group

_FORWARDED_HEADER = "x-batchwright-forwarded"
_COPIED_HEADERS = (
    "authorization",
    "cookie",
    "host",
    "content-type",
    "content-length",
    "idempotency-key",
    "x-requested-with",
)
_ELECTION_TIMEOUT_S = 12
_POLL_INTERVAL_S = 0.25


async def forward(service: Service, request: Request) -> Response | None:
    """Send a request to the leader, and return the leader's response.

    Return None if this instance should handle the request itself. That includes becoming the leader while the request
    waits for an election.
    """
    if service.is_stopping or _FORWARDED_HEADER in request.headers:
        return None
    deadline, problem = anyio.current_time() + _ELECTION_TIMEOUT_S, "No instance leads the ledger."
    while isinstance(follower := service.role, Follower):
        if leader := await follower.leader_url():
            try:
                return await _send(follower, request, leader)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):  # Nothing was sent, so it is safe to try again.
                problem = f"The leader cannot be reached at {leader}, its advertise_url."
        if anyio.current_time() > deadline:
            raise Unavailable(f"{problem} Nothing was changed.", "no_leader")
        await anyio.sleep(_POLL_INTERVAL_S)
    return None


async def _send(follower: Follower, request: Request, leader: str) -> Response:
    lost = Unavailable("The leader was lost before it answered. Check whether the command took effect.", "no_leader")

    async def fail_when_leader_changes() -> None:
        while await follower.leader_url() == leader:  # A frozen leader would never answer.
            await anyio.sleep(_POLL_INTERVAL_S)
        await anyio.sleep(1)  # A leader that is stopping gracefully may still answer.
        raise lost

    headers = {name: request.headers[name] for name in _COPIED_HEADERS if name in request.headers}
    headers[_FORWARDED_HEADER] = "1"
    url = httpx2.URL(leader).copy_with(
        raw_path=b"?".join(filter(None, [request.scope["raw_path"], request.scope["query_string"]]))
    )
    client = httpx2.AsyncClient(
        timeout=httpx2.Timeout(None, connect=2), verify=leader.startswith("https"), trust_env=False
    )
    try:
        async with client, task_group() as tasks:
            tasks.start_soon(fail_when_leader_changes)
            reply = await client.request(request.method, url, headers=headers, content=request.stream())
            tasks.cancel_scope.cancel()
    except (httpx2.ReadError, httpx2.WriteError, httpx2.ProtocolError):
        raise lost from None
    reply_headers = {name: reply.headers[name] for name in ("content-type", "retry-after") if name in reply.headers}
    return Response(reply.content, reply.status_code, reply_headers)
