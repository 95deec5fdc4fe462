"""The command line. To keep `--help` quick, commands import the service and the client only when they run."""
