"""The report of a result: one page that needs no other file."""
