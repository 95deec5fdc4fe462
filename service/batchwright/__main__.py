"""The entry point of the `batchwright` command."""

import gc
import sys

from batchwright.imports import importing


def main() -> None:
    # The imports are deferred because each worker process imports the main script again.
    with importing():
        if sys.argv[1:2] == ["run"]:
            from batchwright.supervisor import forkserver

            forkserver.warm_up()
        from batchwright.cli.app import main
    try:
        main()
    finally:
        gc.freeze()  # Python would otherwise search every object for cycles as it exits.


if __name__ == "__main__":
    main()
