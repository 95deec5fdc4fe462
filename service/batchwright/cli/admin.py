"""Commands that maintain the ledger: prune, rebuild, backup, restore and migrate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from batchwright.cli.audit import verify
from batchwright.cli.connection import connect
from batchwright.cli.flags import Json, LedgerFlags, ServiceFlags, Switch
from batchwright.cli.terminal import err, print_json, say, show_progress
from batchwright.refusal import Invalid
from batchwright_projections.job_ids import full_id

if TYPE_CHECKING:
    from batchwright.settings import Settings


def prune(
    *jobs: str,
    older_than_days: Annotated[float | None, Parameter(help="Every job that ended at least this long ago.")] = None,
    only_payloads: Annotated[Switch, Parameter(help="Erase records and state, and keep outcomes and history.")] = False,
    as_json: Json = False,
    where: ServiceFlags = ServiceFlags(),
) -> None:
    """Erase ended jobs for good. What remains still verifies.

    Example: batchwright prune --older-than-days 90

    Parameters
    ----------
    jobs
        The jobs to erase.
    """
    if bool(jobs) == (older_than_days is not None):
        raise Invalid("Say what to prune: either name the jobs, or give --older-than-days.")
    with connect(where, writable=True) as (client, _), err.status("Pruning"):
        job_ids = [full_id(job) for job in jobs] or None
        pruned = client.prune(jobs=job_ids, older_than_days=older_than_days, only_payloads=only_payloads)
    if as_json:
        print_json(pruned)
    else:
        cut = f" The log now begins after position {pruned.cut}." if pruned.cut else ""
        what = "the payloads of " if only_payloads else ""
        noun = "job" if pruned.jobs == 1 else "jobs"
        say(f"Erased {what}{pruned.jobs:,} {noun}.{cut}")


def rebuild(*, where: LedgerFlags = LedgerFlags()) -> None:
    """Drop every stored view, and fold it again from the events. No job code runs. Stop the service first.

    Example: batchwright rebuild
    """
    import anyio

    from batchwright.app.folder import settings_in_folder

    anyio.run(_rebuild, settings_in_folder(where.given()))


async def _rebuild(settings: "Settings") -> None:
    from batchwright.app.ledgers import open_ledger_writer
    from batchwright_projections.replay import rebuild

    async with open_ledger_writer(settings) as store:
        head = await store.head()
        with show_progress("Rebuilding", head.position) as progress:
            await rebuild(store, progress)
    say(f"Rebuilt the views up to position {head.position}.")


def backup(file: Path, /, *, where: LedgerFlags = LedgerFlags()) -> int:
    """Copy the ledger to one consistent file and verify it, also while the service runs.

    Example: batchwright backup monday.ledger

    Parameters
    ----------
    file
        A new file.
    """
    import anyio

    from batchwright.app.backup import back_up
    from batchwright.app.folder import settings_in_folder

    with err.status("Copying"):
        anyio.run(back_up, settings_in_folder(where.given()), file.absolute())
    say(f"Backed up to {file}.")
    return verify(file=file)


def restore(file: Path, /, *, where: LedgerFlags = LedgerFlags()) -> None:
    """Make a new data folder from a backup. Its unfinished jobs wait for you.

    Example: batchwright restore monday.ledger --data-dir restored

    Parameters
    ----------
    file
        What `batchwright backup` wrote.
    """
    import anyio

    from batchwright.app.backup import restore
    from batchwright.app.folder import Folder, settings_in_folder
    from batchwright.cli.hosting import user_name

    settings = settings_in_folder(where.given())
    if settings.ledger:
        raise Invalid("Restore into a data folder, without `ledger`. `batchwright migrate` then moves it on.")
    folder = Folder(settings.data_dir)
    anyio.run(restore, file, settings, user_name())
    say(f"Restored to {folder.path}. `batchwright jobs --status Paused` lists the jobs that wait for you.")


def migrate(url: str, /, *, data_dir: Annotated[str | None, Parameter(help="The data folder.")] = None) -> None:
    """Move the data folder's ledger into PostgreSQL, with the same head hash. Stop the service first.

    Example: batchwright migrate postgresql://batch@db/ledger

    Parameters
    ----------
    url
        A database with no ledger in it.
    """
    import anyio

    from batchwright.app.backup import move_to_postgres
    from batchwright.app.folder import Folder, settings_in_folder

    settings = settings_in_folder({"data_dir": data_dir, "ledger": url})
    folder = Folder(settings.data_dir)
    with err.status("Copying") as status:
        head = anyio.run(move_to_postgres, folder, url, lambda count: status.update(f"Copied {count:,} events"))
    folder.remember(settings)
    print(f"head {head.hash.hex()} at position {head.position}")
    say("Moved. From now on, give `serve` and `run` the setting `ledger`.")
