"""Finding out what a transaction does to rows, without leaving anything in the user's schema.

Every transaction has a `Recorder`, which counts the rows that its statements report. In a dry run or an undoable job it
is a `ChangeRecorder`, whose dialect's `Observer` finds each written row as it was at the start and is at the end.
`change_sets.py` turns those images into what is stored, and `refusals.py` says what an undoable job may not do.
"""
