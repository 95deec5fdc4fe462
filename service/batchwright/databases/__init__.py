"""Users' databases, as a worker reaches them through `ctx.db`.

A call goes from `database.py` through `transaction.py` and `session.py` to a connection from `pool.py`. What differs
between kinds of database is behind `dialect.py`, which also says how to add one.

Many modules here exist so that writing a record back loses nothing. They use these terms:

- A *cell* is one value as the connection read it, and a *layout* is what the rows of one query share.
- An *original* is the database's own text of a value that Python cannot hold exactly (`originals.py`).
- An *origin* is the table column that a result column was selected from (`lineage.py`, `result_origins.py`).
- A *baseline* is a row as it was read, against which a write of that same row is compared (`baselines.py`).
"""
