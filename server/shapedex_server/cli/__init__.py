"""The `shapedex` command.

`from shapedex import NAME` loads that name's module, so names that need psycopg or numpy are imported inside commands.
"""
