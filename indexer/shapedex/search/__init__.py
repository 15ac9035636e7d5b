"""Search: parse a query, encode it as vectors, and run the SQL ranking."""
