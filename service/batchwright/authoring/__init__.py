"""The classes, errors and `ctx` that a job's author works with."""
