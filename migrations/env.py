"""Alembic's entry point. `shapedex.db.migration.open_migration` supplies the connection and commits its transaction."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="shapedex")
context.run_migrations()
