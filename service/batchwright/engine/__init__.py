"""The rules that decide what happens to a job. They are pure: they do no I/O, and are given the time."""
