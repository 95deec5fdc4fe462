"""A Salesforce org over its REST API: signing in, paging, and which of its answers mean "try later"."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import httpx2
import msgspec

from batchwright.authoring.context import Row
from batchwright.authoring.errors import SalesforceError
from batchwright.callouts.tls import ssl_context
from batchwright.callouts.try_later import TryLaterError, check_response
from batchwright.databases.errors import Outage
from batchwright.protocol.report import TryLater
from batchwright.redaction import register_secrets
from batchwright.salesforce.soql import subqueries_in
from batchwright.settings import Salesforce

_NAME = "Salesforce"
_TIMEOUT = httpx2.Timeout(120, connect=10)
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Org:
    """A client for one Salesforce org, which signs in when needed. Several threads may share it."""

    def __init__(self, settings: Salesforce) -> None:
        self._settings, self._http = settings, httpx2.Client(timeout=_TIMEOUT, verify=ssl_context())
        self._session: tuple[httpx2.URL, str] | None = None
        self._signing_in = threading.Lock()

    def close(self) -> None:
        self._http.close()

    def query(self, soql: str, on_call: Callable[[], None]) -> Iterator[Row]:
        """Run a SOQL query and iterate over the records of all its pages. `on_call` is called before each page."""
        on_call()
        return self._records(self.call("GET", "query", params={"q": soql}), subqueries_in(soql), on_call)

    def call(self, method: str, path: str, body: Any = None, params: dict[str, str] | None = None) -> Any:
        """Call the REST API and return its decoded answer.

        A path without a leading / is relative to the API version.
        """
        path = path if path.startswith("/") else f"/services/data/v{self._settings.api_version}/{path}"
        content, session = None if body is None else _encode(body), None
        for _ in range(2):  # A session can expire without notice, so a 401 gets one new sign-in.
            url, token = session = self._signed_in(expired=session)
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            response = self._request(
                method, url.copy_with(raw_path=path.encode()), params=params, content=content, headers=headers
            )
            if response.status_code != 401:
                return _answer_of(response)
        raise Outage(f"{_NAME} does not accept the session that it has just given: {_describe_error(response)}")

    def _request(self, method: str, url: httpx2.URL, **more: Any) -> httpx2.Response:
        """Send one HTTP request. A GET is safe to repeat, so its time-out or status 500 means "try later"."""
        try:
            response = self._http.request(method, url, **more)
        except httpx2.ReadTimeout:
            if method != "GET":
                raise
            raise TryLaterError(TryLater(_NAME, "It did not answer a query in time.", is_for_all=True)) from None
        if method == "GET" and response.status_code == 500:
            raise TryLaterError(TryLater(_NAME, _describe_error(response), is_for_all=True))
        return response

    def _records(self, page: Any, children: set[str], on_call: Callable[[], None]) -> Iterator[Row]:
        while True:
            yield from (self._plain(record, children, on_call) for record in page["records"])
            if page.get("done", True):
                return
            on_call()
            page = self.call("GET", page["nextRecordsUrl"])

    def _plain(self, record: Row, children: set[str], on_call: Callable[[], None]) -> Row:
        """Return a record without its `attributes`, with each parent as a dict and each subquery as a complete list.

        The org pages a subquery's records separately, and sends null if there are none.
        """
        plain: Row = {}
        for name, value in record.items():
            if isinstance(value, dict) and "records" in value:
                plain[name] = list(self._records(value, children, on_call))
            elif value is None and name.lower() in children:
                plain[name] = []
            elif name != "attributes":
                plain[name] = self._plain(value, children, on_call) if isinstance(value, dict) else value
        return plain

    def _signed_in(self, expired: tuple[httpx2.URL, str] | None) -> tuple[httpx2.URL, str]:
        """Return the instance's URL and an access token, signing in if there is no session or it is the expired one."""
        with self._signing_in:
            if self._session is None or self._session is expired:
                settings = self._settings
                form = {
                    "grant_type": "client_credentials",
                    "client_id": settings.client_id,
                    "client_secret": settings.client_secret,
                }
                response = self._http.post(f"{settings.url.rstrip('/')}/services/oauth2/token", data=form)
                try:
                    answer = _answer_of(response)
                except SalesforceError as error:
                    raise Outage(f"{_NAME} refused the sign-in. {error} Check the [salesforce] settings.") from None
                register_secrets([answer["access_token"]])
                self._session = httpx2.URL(answer.get("instance_url") or settings.url), answer["access_token"]
            return self._session


def _answer_of(response: httpx2.Response) -> Any:
    """Return the JSON of a successful response. Raise TryLaterError or SalesforceError for any other response."""
    is_over_quota = response.status_code == 403 and b"REQUEST_LIMIT_EXCEEDED" in response.content
    if is_over_quota or response.status_code in (502, 504):
        reason = TryLater(_NAME, _describe_error(response), is_for_all=True, is_blameless=is_over_quota)
        raise TryLaterError(reason, may_have_acted=not is_over_quota)
    check_response(response)
    try:
        if response.is_success:
            return msgspec.json.decode(response.content)
    except msgspec.DecodeError:
        pass
    raise SalesforceError(_describe_error(response))


def _describe_error(response: httpx2.Response) -> str:
    try:
        found = msgspec.json.decode(response.content, type=list[dict[str, Any]] | dict[str, Any])
    except msgspec.DecodeError:
        return f"{response.url.host} answered {response.url.path} with {response.status_code}, and not in JSON."
    if isinstance(found, dict):
        return f"{found.get('error')}: {found.get('error_description')}."
    return " ".join(f"{each.get('errorCode')}: {each.get('message')}" for each in found)
