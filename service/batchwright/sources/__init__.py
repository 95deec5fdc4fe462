"""Where records come from: queries, iterables and files."""
