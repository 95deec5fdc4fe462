"""Pure folds that turn the ledger's events into stored rows, and the views that are read from those rows."""
