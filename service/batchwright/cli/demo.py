"""The command that shows Batchwright at work, on sample data in a temporary folder."""

import tempfile
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from batchwright.cli.terminal import say
from batchwright.worker import forkserver


def demo(
    *, rows: Annotated[int, Parameter(help="How many accounts.", validator=validators.Number(gte=1))] = 100_000
) -> int:
    """Sort sample accounts into tiers, in a temporary folder.

    Example: batchwright demo
    """
    forkserver.warm_up()
    from batchwright.cli.following import see_through
    from batchwright.cli.hosting import host
    from batchwright.demo.accounts import create_accounts
    from batchwright.logs import configure_logs
    from batchwright.settings import Settings

    configure_logs("info")
    with tempfile.TemporaryDirectory(prefix="batchwright-demo-") as folder:
        database = Path(folder) / "accounts.sqlite"
        create_accounts(database, rows)
        say(f"Made {rows:,} sample accounts.")
        jobs = ["batchwright.demo.account_tiers"]
        settings = Settings(data_dir=f"{folder}/data", jobs=jobs, databases={"default": str(database)})
        with host(settings, checked=True) as (_, client, _):
            return see_through(client, client.submit("AccountTiers").id, as_json=False, is_own=True)
