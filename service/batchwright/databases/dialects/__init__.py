"""One package for each kind of database. `databases/registry.py` has the table of them."""
