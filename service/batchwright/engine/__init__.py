"""Commands, the scheduler and recovery. Nothing here runs a user's code."""
