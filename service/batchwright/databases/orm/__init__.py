"""Object-relational mappers, joined to the transaction of a chunk."""
