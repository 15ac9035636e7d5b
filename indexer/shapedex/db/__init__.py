"""PostgreSQL: connections, migration, locks, the embedded server, roles and backups."""
