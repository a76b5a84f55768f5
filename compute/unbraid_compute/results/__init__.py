"""A result: named arrays, tables and a summary, with their provenance."""
