"""Sending webhooks, signed as Standard Webhooks says. No error quotes the URL, since errors enter the ledger."""

import base64
import hmac
import logging
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http import HTTPStatus

import anyio
import httpx2

from batchwright.callouts.tls import ssl_context
from batchwright.runtime.outbox.delivery import Message, ReceiverDown, Undeliverable
from batchwright.settings import Webhook

_TIMEOUT_S = 15

_is_sending = ContextVar("is_sending", default=False)
logging.getLogger("httpx2").addFilter(lambda record: not _is_sending.get())


@contextmanager
def _unlogged() -> Iterator[None]:
    """Keep the HTTP client from logging the URL. A program that hosts the service may have handlers of its own."""
    token = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(token)


class WebhookSender:
    """The sender for one receiver. `number` is its place in the settings, by which errors name it."""

    def __init__(self, webhook: Webhook, number: int) -> None:
        self._webhook, self._name = webhook, f"Receiver {number} of [[webhooks]]"

    def takes(self, receiver: str) -> bool:
        return receiver == self._webhook.id

    async def send(self, message: Message) -> None:
        url, headers = self._webhook.url, self._headers(message)
        try:
            tls = await anyio.to_thread.run_sync(ssl_context)  # Loading the certificates would hold up every job.
            with anyio.fail_after(_TIMEOUT_S), _unlogged():
                async with (
                    httpx2.AsyncClient(timeout=None, follow_redirects=False, verify=tls) as client,
                    client.stream("POST", url, content=message.payload, headers=headers) as response,
                ):
                    status = response.status_code  # The answer's body is never read, as it may have no end.
        except Exception as error:  # Whatever goes wrong with a receiver must not stop the service.
            raise ReceiverDown(f"{self._name} could not be reached ({type(error).__name__}).") from None
        if status == HTTPStatus.GONE:
            raise Undeliverable(f"{self._name} answered {status}, so it is gone. Take it out of the settings.")
        if response.is_redirect:
            raise ReceiverDown(f"{self._name} answered {status}. Redirects are not followed: give its final URL.")
        if not response.is_success:
            raise ReceiverDown(f"{self._name} answered {status}.")

    def _headers(self, message: Message) -> dict[str, str]:
        id, now = f"msg_{message.id}", str(int(time.time()))
        headers = {"content-type": "application/json", "webhook-id": id, "webhook-timestamp": now}
        if key := self._webhook.key:
            signature = hmac.digest(key, f"{id}.{now}.".encode() + message.payload, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers


class UnknownReceivers:
    """The sender for receivers that are not in the settings. Their webhooks wait out their day, in case they return."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known

    def takes(self, receiver: str) -> bool:
        return receiver not in self._known

    async def send(self, message: Message) -> None:
        raise ReceiverDown("Its receiver is no longer in the settings.")
