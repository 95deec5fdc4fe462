"""What happened: event types, their encoding and hash chain, and the stores that keep them."""
