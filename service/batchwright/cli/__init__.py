"""The command line. Its modules import the service and the client only when a command needs them."""
