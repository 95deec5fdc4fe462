"""What the engine does unasked: admitting jobs, starting attempts, and ending or stopping jobs."""
