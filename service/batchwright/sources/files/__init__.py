"""Reading uploaded files into records, with one reader for each format."""
