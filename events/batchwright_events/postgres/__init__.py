"""The ledger in a PostgreSQL database, shared by several instances. It needs the `postgres` extra."""
