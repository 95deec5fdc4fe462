"""The service as a whole: how it starts, its roles, its data folder, backups, and the rules of `batchwright run`."""
