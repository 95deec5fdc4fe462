"""Reading a PostgreSQL address: a URL as libpq or SQLAlchemy write it, or libpq's `host=… dbname=…`."""

import re
from urllib.parse import quote, quote_plus, unquote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from batchwright.databases.types import Address
from batchwright.refusal import Invalid

_PLACE = r"(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?"
# A password may hold a / or a ?, and an option an @. So a URL that begins with plain hosts is taken to have no user.
_URL_WITHOUT_USER = re.compile(
    rf"[\w+]+://(?P<user>)(?P<password>)(?P<hosts>(?:\[[^\]]*\]|[^:@/?\[]|:\d+(?!\d))*){_PLACE}", re.DOTALL
)
_URL = re.compile(rf"[\w+]+://(?:(?P<user>[^:/?]*)(?::(?P<password>[^@]*))?@)?(?P<hosts>[^/?]*){_PLACE}", re.DOTALL)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]*)\]|(?P<name>[^:@]*))(?::(?P<port>\d*))?")
_SECRET = ("password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key")
_IDENTITY_SETTINGS = ("host", "hostaddr", "port", "dbname", "user", "options", "service")
# No message repeats any part of the address, since a mistake can put a piece of the password anywhere in it.
_UNREADABLE = (
    "A PostgreSQL address cannot be read. It looks like postgresql://user:password@host:5432/name?sslmode=require, "
    "or host=… dbname=…, with only the options that libpq knows."
)


def parse_address(text: str) -> Address:
    """Parse an address into the driver's connection string, a URL that is safe to show, and the secrets to mask."""
    url = _URL_WITHOUT_USER.fullmatch(text) or _URL.fullmatch(text)
    try:
        settings = _from_url(url) if url else {name: str(value) for name, value in conninfo_to_dict(text).items()}
        target = make_conninfo("", **settings)
    except psycopg.Error:
        raise Invalid(_UNREADABLE) from None
    secrets = [settings.pop(name) for name in _SECRET if name in settings]
    typed = [url["password"], *re.findall(r"password=([^&]*)", text)] if url else []
    secret_forms = {*typed, *(form for secret in secrets for form in _escaped_forms(secret))}
    where = {"port": "5432"} | {name: settings[name] for name in _IDENTITY_SETTINGS if name in settings}
    identity = urlencode(sorted(where.items()))
    return Address("postgres", target, _public_url(settings), identity, tuple(sorted(filter(None, secret_forms))))


def _from_url(url: re.Match[str]) -> dict[str, str]:
    """Return libpq's connection settings for a URL."""
    if "@" in url["hosts"] + (url["dbname"] or ""):
        raise Invalid("A database URL has more than one @. In a password, write it as %40.")
    settings = {name: unquote(url[name]) for name in ("user", "password", "dbname") if url[name]}
    hosts = []
    for pair in filter(None, (url["query"] or "").split("&")):
        name, _, value = pair.partition("=")
        if name == "host":  # SQLAlchemy repeats this option to name several hosts, each with its port.
            hosts += unquote(value).split(",")
        else:
            settings[unquote(name)] = unquote(value.replace("+", " "))
    places = [_HOST.fullmatch(host) for host in hosts or url["hosts"].split(",")]
    if not all(places):
        raise Invalid(_UNREADABLE)
    found = {
        "host": ",".join(unquote(place["ipv6"] or place["name"]) for place in places if place),
        "port": ",".join(place["port"] or "" for place in places if place),
    }
    if hosts and not found["port"].strip(",") and (place := _HOST.fullmatch(url["hosts"])):
        found["port"] = place["port"] or ""
    return {name: value for name, value in found.items() if value.strip(",")} | settings


def _public_url(settings: dict[str, str]) -> str:
    rest = dict(settings)
    user, name = (quote(rest.pop(part, ""), safe="") for part in ("user", "dbname"))
    hosts, ports = (rest.pop(part, "").split(",") for part in ("host", "port"))
    places = (
        (f"[{host}]" if ":" in host else quote(host, safe="")) + (f":{port}" if port else "")
        for host, port in zip(hosts, ports * len(hosts), strict=False)
    )
    query = urlencode(sorted(rest.items()))
    return f"postgresql://{user}{'@' * bool(user)}{','.join(places)}{'/' * bool(name)}{name}{'?' * bool(query)}{query}"


def _escaped_forms(secret: str) -> list[str]:
    """Return the forms in which a secret may appear in a log or an error message."""
    escaped = secret.replace("\\", "\\\\").replace("'", "\\'")
    return [secret, quote(secret, safe=""), quote_plus(secret), escaped, repr(secret)[1:-1]]
