"""The service's side of its workers: starting them, giving them orders, and choosing the code that they run."""
