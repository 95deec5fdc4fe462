"""The process that runs a user's code, and the service's handle on it."""
