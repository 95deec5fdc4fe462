"""What crosses a process's boundary: submissions, files, HTTP bodies, workers' messages and receipts."""
