"""Users' databases, SQLite and PostgreSQL, as a worker reaches them."""
