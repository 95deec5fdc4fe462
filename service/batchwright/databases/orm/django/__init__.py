"""Django's ORM within a chunk's transaction.

While job code runs, `django.db.connections` gives it stand-ins (`routing.py`, `stand_in.py`). Their cursors send each
statement through the transaction, which chooses one of our connections (`cursor.py`). Django's own backend has been set
up on every such connection (`backend.py`), and runs the statement there with its own adapters and functions.
"""
