"""Commands that look after the ledger."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from batchwright.cli.connecting import connect
from batchwright.cli.flags import Json, Local, Switch, Where, job_id
from batchwright.cli.terminal import err, print_json, progress_of, say
from batchwright.refusal import Invalid

if TYPE_CHECKING:
    from batchwright.settings import Settings


def prune(
    *jobs: str,
    older_than_days: Annotated[float | None, Parameter(help="Every job that ended at least this long ago.")] = None,
    only_payloads: Annotated[Switch, Parameter(help="Erase records and state, and keep outcomes and history.")] = False,
    as_json: Json = False,
    where: Where = Where(),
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
        named = [job_id(job) for job in jobs] or None
        pruned = client.prune(jobs=named, older_than_days=older_than_days, only_payloads=only_payloads)
    if as_json:
        print_json(pruned)
    else:
        cut = f" The log now begins after position {pruned.cut}." if pruned.cut else ""
        say(f"Erased {'the payloads of ' * only_payloads}{pruned.jobs:,} job{'s' * (pruned.jobs != 1)}.{cut}")


def rebuild(*, where: Local = Local()) -> None:
    """Drop every stored view, and fold it again from the events. No job code runs. Stop the service first.

    Example: batchwright rebuild
    """
    import anyio

    from batchwright.settings import load_settings

    anyio.run(_rebuild, load_settings(where.given()))


async def _rebuild(settings: "Settings") -> None:
    from batchwright.ledgers import writing
    from batchwright_projections.replay import rebuild

    async with writing(settings) as store:
        head = await store.head()
        with progress_of("Rebuilding", head.position) as progress:
            await rebuild(store, progress)
    say(f"Rebuilt the views up to position {head.position}.")


def backup(file: Path, /, *, where: Local = Local()) -> None:
    """Copy the ledger to one consistent file, also while the service runs.

    Example: batchwright backup monday.ledger

    Parameters
    ----------
    file
        A new file.
    """
    import anyio

    from batchwright.backup import back_up
    from batchwright.cli.hosting import user_name
    from batchwright.folder import Folder
    from batchwright.settings import load_settings

    with err.status("Copying"):
        head = anyio.run(back_up, Folder(load_settings(where.given()).data_dir), file.absolute(), user_name())
    say(f"Backed up to {file}: head {head.hash.hex()} at position {head.position}.")


def restore(file: Path, /, *, where: Local = Local()) -> None:
    """Make a new data folder from a backup. Its unfinished jobs wait for you.

    Example: batchwright restore monday.ledger --data-dir restored

    Parameters
    ----------
    file
        What `batchwright backup` wrote.
    """
    import anyio

    from batchwright.backup import restore
    from batchwright.folder import Folder
    from batchwright.settings import load_settings

    anyio.run(restore, file, folder := Folder(load_settings(where.given()).data_dir))
    say(f"Restored to {folder.path}. `batchwright jobs --status Paused` lists the jobs that wait for you.")
