"""The flags for job options follow from `Options`."""

from functools import reduce
from operator import getitem

import msgspec
import pytest

from batchwright.cli.app import app
from batchwright.cli.options import parse_options
from batchwright.cli.submissions import build_submission
from batchwright.protocol.http import OptionChanges
from batchwright_events.options import Options, declared_options

COMMANDS = [["run"], ["submit"], ["schedule", "create"]]


def flags_of(command):
    """Return the help text of each of a command's flags."""
    arguments = reduce(getitem, command, app).assemble_argument_collection(parse_docstring=True)
    return {name: argument.parameter.help for argument in arguments for name in argument.names}


def flag_for(option):
    return f"--{option.name.replace('_', '-')}"


def parsed(line):
    return app.parse_args(line.split(), exit_on_error=False)[1].arguments


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_every_option_has_a_flag_with_its_description(command):
    flags = flags_of(command)
    assert [option.name for option in declared_options()] == list(Options.__struct_fields__)
    for option in declared_options():
        assert flags[flag_for(option)].startswith(option.description)
    assert flags["--batch-size"].endswith("Default: 200")
    assert flags["--input"].startswith("A file of records")


def test_change_has_a_flag_for_every_option_that_the_route_takes():
    flags = flags_of(["change"])
    with_flag = [option.name for option in declared_options() if flag_for(option) in flags]
    assert with_flag == list(OptionChanges.__struct_fields__)
    assert msgspec.json.schema(OptionChanges)["$defs"]["OptionChanges"]["properties"]["threads"]["minimum"] == 1


def test_a_submission_has_only_the_options_that_were_given():
    line = "submit Echo --threads 4 --no-isolate --dry-run --max-failure-ratio 0.5 --lock 007 --after 3"
    line += " --rate-limit 2.5 --time-limit 2h --scheduled-at 2027-01-31T22:00 --isolation-level Read-Committed"
    assert build_submission("Echo", parsed(line)["job"], []) == {
        "job": "Echo",
        "params": {},
        "threads": 4,
        "isolate": False,
        "dry_run": True,
        "max_failure_ratio": 0.5,
        "lock": "007",
        "after": "JOB-000003",
        "rate_limit": 2.5,
        "time_limit": {"type": "Fixed", "seconds": 7200},
        "scheduled_at": "2027-01-31T22:00:00",
        "isolation_level": "read committed",
    }


def test_none_lifts_a_limit():
    flags = parsed("change 1 --rate-limit none --time-limit none")["options"]
    assert parse_options(flags.given()) == {"rate_limit": None, "time_limit": {"type": "None"}}
