"""Batchwright's settings as a Django project gives them."""

from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

from batchwright.databases.orm.django import addresses

JOBS_MODULE = "batch_jobs"


def settings_of_project() -> dict[str, Any]:
    """Return each app's jobs, the databases that Batchwright supports, and whatever the BATCHWRIGHT setting adds."""
    given: dict[str, Any] = {
        name.lower(): str(value) if isinstance(value, Path) else value
        for name, value in getattr(settings, "BATCHWRIGHT", {}).items()
    }
    found = [
        f"{app.name}.{JOBS_MODULE}" for app in apps.get_app_configs() if module_has_submodule(app.module, JOBS_MODULE)
    ]
    databases = {alias: address for alias in addresses.aliases() if (address := addresses.address_of(alias))}
    # The ledger must be the same from whichever folder the command is given, or a killed job would start afresh.
    defaults = {"data_dir": str(Path(settings.BASE_DIR, ".batchwright"))} if hasattr(settings, "BASE_DIR") else {}
    return {
        "timezone": settings.TIME_ZONE or "UTC",
        "django_settings": settings.SETTINGS_MODULE,
        **defaults,
        **given,
        "jobs": [*found, *map(str, given.get("jobs", ()))],
        "databases": databases | given.get("databases", {}),
    }
