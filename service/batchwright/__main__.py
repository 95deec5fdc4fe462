"""The entry point of the `batchwright` command."""


def main() -> None:
    # The import is deferred because each worker process imports the main script again.
    from batchwright.cli.app import main

    main()


if __name__ == "__main__":
    main()
