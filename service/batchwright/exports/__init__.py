"""Writing a job's results as a file, with one writer for each format."""
