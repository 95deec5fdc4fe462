"""Commands for named tokens."""

from typing import Annotated, Literal

from cyclopts import App, Parameter

from batchwright.cli.connection import connect
from batchwright.cli.flags import Json, ServiceFlags
from batchwright.cli.terminal import print_json, print_table, say

app = App(name="token", help="Give people and programs their own access.\n\nExample: batchwright token list")


@app.command
def create(
    name: Annotated[str, Parameter(help="Shown as the actor of all that it does.")],
    /,
    *,
    role: Annotated[Literal["viewer", "operator", "admin"], Parameter(help="What it may do.")] = "viewer",
    as_json: Json = False,
    where: ServiceFlags = ServiceFlags(),
) -> None:
    """Create a token and print it. It cannot be shown again.

    Example: batchwright token create nightly-import --role operator
    """
    with connect(where, writable=True) as (client, _):
        issued = client.create_token(name, role)
    if as_json:
        print_json(issued)
    else:
        print(issued.token)


@app.command(name="list")
def list_(*, as_json: Json = False, where: ServiceFlags = ServiceFlags()) -> None:
    """List the named tokens.

    Example: batchwright token list
    """
    with connect(where) as (client, _):
        tokens = client.tokens()
    if as_json:
        print_json(tokens)
    else:
        print_table(("NAME", "ROLE", "CREATED", "BY"), ((t.name, t.role, t.created_at, t.created_by) for t in tokens))


@app.command
def revoke(name: str, /, *, where: ServiceFlags = ServiceFlags()) -> None:
    """Revoke a token, and close its streams.

    Example: batchwright token revoke nightly-import
    """
    with connect(where, writable=True) as (client, _):
        client.revoke_token(name)
    say(f"Revoked {name}.")
