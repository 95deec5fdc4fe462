"""The command that shows Batchwright at work, on sample data in a temporary folder."""

import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from batchwright.cli.flags import Toggle
from batchwright.cli.terminal import out, say
from batchwright.supervisor import forkserver

if TYPE_CHECKING:
    from batchwright.client.client import Client


def demo(
    *,
    rows: Annotated[int, Parameter(help="How many accounts.", validator=validators.Number(gte=1))] = 100_000,
    dashboard: Annotated[Toggle, Parameter(help="Then keep the dashboard running. Default: on a terminal")] = None,
) -> int:
    """Sort sample accounts into tiers, in a temporary folder, and then show the dashboard.

    Example: batchwright demo
    """
    forkserver.warm_up()
    from batchwright.cli.hosting import host
    from batchwright.cli.progress import follow_to_end
    from batchwright.demo.accounts import create_accounts
    from batchwright.logs import configure_logs
    from batchwright.settings import Settings

    configure_logs("warning")
    with tempfile.TemporaryDirectory(prefix="batchwright-demo-") as folder:
        database = Path(folder) / "accounts.sqlite"
        create_accounts(database, rows)
        say(f"Made {rows:,} sample accounts.")
        jobs = ["batchwright.demo.account_tiers", "batchwright.demo.jobs"]
        settings = Settings(data_dir=f"{folder}/data", jobs=jobs, databases={"default": str(database)}, stop_grace_s=2)
        with host(settings, checked=True, runs_all_jobs=True) as hosted:
            code = follow_to_end(
                hosted.client, hosted.client.submit("AccountTiers").id, as_json=False, is_hosted_here=True
            )
            if not code and (out.is_terminal if dashboard is None else dashboard):
                _submit_more_jobs(hosted.client)
                link = hosted.sign_in_link()
                say(f"\nMore jobs are running. This link signs you in once; Ctrl-C ends the demo.\n\n    {link}\n")
                with suppress(KeyboardInterrupt):
                    while True:
                        signal.pause()
            return code


def _submit_more_jobs(client: "Client") -> None:
    """Submit several jobs and a schedule, so that the dashboard has something to show."""
    from batchwright.demo.jobs import contacts

    client.submit("CheckEmails", records=contacts(300), threads=2, batch_size=20)
    client.submit("ScoreAccounts", threads=3, lock="accounts")
    for county in ("Cork", "Kerry", "Mayo"):
        client.submit("TidyNames", {"county": county}, lock="accounts")
    client.create_schedule("every minute", "* * * * *", {"job": "TidyNames", "params": {"county": "Sligo"}})
