"""The ledger's events: their types, their encoding and hash chain, and the stores that keep them."""
