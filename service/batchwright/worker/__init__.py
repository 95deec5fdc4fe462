"""What runs in a worker process: job code, and the transactions around it."""
