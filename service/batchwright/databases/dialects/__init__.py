"""One package for each kind of database. `databases/dialect.py` lists the steps to add one."""
