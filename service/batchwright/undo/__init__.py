"""Taking a job's recorded changes back.

An undo is a job whose records are the changed rows, the newest first. `plan.py` makes those records, with `merging.py`
for rows that were changed several times. For each chunk, `steps.py` compares the rows with what the job wrote, and
`restore.py` writes them. A row that must wait for another fails as blocked, and the engine runs it again.
"""
