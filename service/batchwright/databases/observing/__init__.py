"""What a dialect implements so that a transaction's changes can be recorded, and later undone."""
