"""The folds, which turn events into the stored rows that the engine decides by and the views are made from."""
