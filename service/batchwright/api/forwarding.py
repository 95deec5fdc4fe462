"""An instance that does not lead passes commands on to the one that does."""

import anyio
import httpx2
from starlette.requests import Request
from starlette.responses import Response

from batchwright.app.roles import Follower
from batchwright.app.service import Service
from batchwright.refusal import Unavailable
from batchwright_events.tasks import task_group

_PASSED_ON = "x-batchwright-forwarded"
_HEADERS = ("authorization", "cookie", "host", "content-type", "content-length", "idempotency-key", "x-requested-with")
_ELECTION_S = 12
_LOOK_EVERY_S = 0.25


async def forward(service: Service, request: Request) -> Response | None:
    """None if the command is this instance's own to take, as it may become while it waits for an election."""
    if service.is_stopping or _PASSED_ON in request.headers:
        return None
    gives_up_at, problem = anyio.current_time() + _ELECTION_S, "No instance leads the ledger."
    while isinstance(follower := service.role, Follower):
        if leader := await follower.leader_url():
            try:
                return await _send(follower, request, leader)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):  # nothing has been sent
                problem = f"The leader cannot be reached at {leader}, its advertise_url."
        if anyio.current_time() > gives_up_at:
            raise Unavailable(f"{problem} Nothing was changed.", "no_leader")
        await anyio.sleep(_LOOK_EVERY_S)
    return None


async def _send(follower: Follower, request: Request, leader: str) -> Response:
    lost = Unavailable("The leader was lost before it answered. Look whether this was done.", "no_leader")

    async def watch() -> None:
        while await follower.leader_url() == leader:  # a frozen leader would never answer
            await anyio.sleep(_LOOK_EVERY_S)
        await anyio.sleep(1)  # one that is stopping gracefully still does
        raise lost

    headers = {name: request.headers[name] for name in _HEADERS if name in request.headers} | {_PASSED_ON: "1"}
    url = httpx2.URL(leader).copy_with(
        raw_path=b"?".join(filter(None, [request.scope["raw_path"], request.scope["query_string"]]))
    )
    client = httpx2.AsyncClient(
        timeout=httpx2.Timeout(None, connect=2), verify=leader.startswith("https"), trust_env=False
    )
    try:
        async with client, task_group() as tasks:
            tasks.start_soon(watch)
            reply = await client.request(request.method, url, headers=headers, content=request.stream())
            tasks.cancel_scope.cancel()
    except (httpx2.ReadError, httpx2.WriteError, httpx2.ProtocolError):
        raise lost from None
    kept = {name: reply.headers[name] for name in ("content-type", "retry-after") if name in reply.headers}
    return Response(reply.content, reply.status_code, kept)
