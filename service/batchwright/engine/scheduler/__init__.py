"""What the engine decides without a command: admitting jobs, starting attempts, and ending or stopping jobs."""
