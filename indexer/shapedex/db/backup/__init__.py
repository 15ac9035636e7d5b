"""Single-file backups, which restore into any supported PostgreSQL version and any later Shapedex release.

A *user object* is a table, view, function, index or other database object that Shapedex does not define.
An object's *label* is its type and qualified name, such as "table public.part".
"""
