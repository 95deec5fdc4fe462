"""What a worker offers every job: the link to the service, the job classes, the databases and the Salesforce org."""

from functools import cache, partial
from pathlib import Path

from batchwright.authoring.errors import UsageError
from batchwright.databases.dialect import ConnectionOptions
from batchwright.databases.errors import Outage
from batchwright.databases.loans import pool_for
from batchwright.databases.orm import hooks
from batchwright.databases.pool import Pool, Pools
from batchwright.databases.registry import is_same_database
from batchwright.protocol.messages import Setup
from batchwright.salesforce.client import Org
from batchwright.sources.inputs import Converter
from batchwright.worker.code import Registry
from batchwright.worker.link import Link
from batchwright.worker.output import logger_over
from batchwright_events.options import IsolationLevel

_OWN_LOCK_TIMEOUT_S = 10  # Settling and validating lock none of the user's rows while they wait.
_COMMIT_TIMEOUT_S = 30


class Environment:
    def __init__(self, link: Link, setup: Setup, registry: Registry) -> None:
        self.link, self.setup, self.registry = link, setup, registry
        self.logger = cache(partial(logger_over, link))
        if setup.ceilings:  # Its imports must not count against a chunk's limits.
            self.logger()
        self.code_of = cache(registry.code_of)
        self.converter_of = cache(lambda cls: Converter(cls.Input) if hasattr(cls, "Input") else None)
        options = ConnectionOptions(
            link,
            Path(setup.locks),
            _OWN_LOCK_TIMEOUT_S,
            commit_timeout_s=min(_COMMIT_TIMEOUT_S, setup.attempt_timeout_s),
        )
        self.pools = Pools(
            {
                name: pool_for(name, address, options._replace(orm_set_up=partial(hooks.set_up_for, name)))
                for name, address in setup.databases.items()
            }
        )
        self._is_same_database = cache(is_same_database)
        self._org: Org | None = None

    def pool(self, name: str, known_url: str | None) -> Pool:
        """Return the named database's pool.

        Raise Outage if it is no longer `known_url`, where the job was submitted.
        """
        now = self.pools[name].address.url if name in self.pools else None
        if known_url and not (now and self._is_same_database(now, known_url)):
            raise Outage(
                f"The job runs on {known_url}, but the database {name!r} is now {now or 'not set'}. Set it back."
            )
        return self.pools[name]

    def work_for(
        self,
        job: str = "",
        lock_timeout_s: float = _OWN_LOCK_TIMEOUT_S,
        *,
        calls_out: bool = False,
        isolation_level: IsolationLevel | None = None,
    ) -> None:
        """Set up the connections for an attempt of this job or, with no arguments, for any other order."""
        # A wait must end well before the attempt's time-out, which would blame a record.
        lock_timeout_s = min(lock_timeout_s, self.setup.attempt_timeout_s / 4)
        for pool in self.pools.values():
            pool.options = pool.options._replace(
                job=job, lock_timeout_s=lock_timeout_s, waits_to_begin=calls_out, isolation_level=isolation_level
            )

    def org(self, known_url: str | None) -> Org:
        """Return the Salesforce client.

        Raise Outage if the org is no longer `known_url`, where the job was submitted.
        """
        settings = self.setup.salesforce
        if known_url and (settings is None or settings.url != known_url):
            raise Outage(f"The job runs on the org {known_url}, which the settings no longer name. Set it back.")
        if settings is None:
            raise UsageError(
                "There is no org. Add a [salesforce] table with url, client_id and client_secret to the settings."
            )
        self._org = self._org or Org(settings)
        return self._org

    def disconnect(self) -> None:
        """Close every idle database connection.

        SQLite moves its write-ahead log into the database file when the last connection closes, and users copy that
        file.
        """
        for pool in self.pools.values():
            pool.disconnect()

    def trim(self) -> None:
        for pool in self.pools.values():
            pool.trim()

    def close(self) -> None:
        self.disconnect()
        if self._org:
            self._org.close()
