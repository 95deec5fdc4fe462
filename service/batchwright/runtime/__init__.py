"""What acts on the engine's decisions: it commits events, runs attempts, recovers lost ones and sends messages."""
