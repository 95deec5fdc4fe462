"""What it means: pure folds from events to rows, and the views that are read from those rows."""
