"""Sample data and jobs for `batchwright demo`."""
