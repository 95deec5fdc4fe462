"""`manage.py batchwright`, which is the whole command line with the project's jobs and databases."""

import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from batchwright.cli.app import main
from batchwright.django.project import settings_of_project
from batchwright.settings import project_settings

_DJANGO_FLAGS = ("--settings", "--pythonpath")  # Django has acted on these by the time that a command runs.


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run and steer batch jobs. Takes any Batchwright command, as in: manage.py batchwright run Reprice"

    def run_from_argv(self, argv: list[str]) -> None:
        given = argv[2:]
        arguments = [
            argument
            for before, argument in zip(["", *given], given, strict=False)
            if before not in _DJANGO_FLAGS and argument.partition("=")[0] not in _DJANGO_FLAGS
        ]
        project_settings.update(settings_of_project())
        connections.close_all()
        sys.argv[1:] = arguments
        main()

    def add_arguments(self, parser: Any) -> None:
        parser.add_argument("args", nargs="*")

    def handle(self, *args: str, **options: Any) -> None:
        raise CommandError("This command owns its process, so call_command cannot run it. Use batchwright.run.")
