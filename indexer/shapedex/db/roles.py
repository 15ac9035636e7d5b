"""Read-only roles, called readers.

The SQL functions run with their caller's privileges, so a reader needs SELECT on every table. Default privileges extend
that to the objects that an upgrade adds, and also record which roles are readers.
"""

from typing import Literal

import psycopg
from psycopg import sql

from shapedex.db.connection import Connection
from shapedex.errors import InvalidRequestError, NotFoundError

# NAMEDATALEN - 1. PostgreSQL truncates a longer name, possibly to that of another role.
_MAX_ROLE_NAME_BYTES = 63
_READ_PRIVILEGE_STATEMENTS = """
    ALTER DEFAULT PRIVILEGES FOR ROLE {owner} IN SCHEMA shapedex {action} SELECT ON TABLES {grantee_clause};
    ALTER DEFAULT PRIVILEGES FOR ROLE {owner} IN SCHEMA shapedex {action} SELECT ON SEQUENCES {grantee_clause};
    ALTER DEFAULT PRIVILEGES FOR ROLE {owner} IN SCHEMA shapedex {action} EXECUTE ON FUNCTIONS {grantee_clause};
    {action} USAGE ON SCHEMA shapedex {grantee_clause};
    {action} SELECT ON ALL TABLES IN SCHEMA shapedex {grantee_clause};
    {action} SELECT ON ALL SEQUENCES IN SCHEMA shapedex {grantee_clause};
    {action} EXECUTE ON ALL FUNCTIONS IN SCHEMA shapedex {grantee_clause}"""


def list_readers(connection: Connection) -> list[str]:
    """Return the sorted names of the read-only roles."""
    rows = connection.execute(
        """SELECT DISTINCT rolname FROM pg_default_acl, aclexplode(defaclacl) JOIN pg_roles ON pg_roles.oid = grantee
           WHERE defaclnamespace = to_regnamespace('shapedex') AND defaclobjtype = 'r' AND privilege_type = 'SELECT'
           ORDER BY 1"""
    )
    return [name for (name,) in rows]


def grant_reader(connection: Connection, role: str, create: bool = False) -> None:
    """Grant `role` all that it needs to read the library, in one transaction. If `create`, create a missing role."""
    with connection.transaction():
        if not connection.execute("SELECT FROM pg_roles WHERE rolname = %s::text", [role]).rowcount:
            _create_role(connection, role, is_allowed=create)
        if _has_write_privileges(connection, role):
            raise InvalidRequestError(
                f"The role {role} already has write privileges on the library. Use another role for read-only access."
            )
        grant_read_privileges(connection, role)
        _grant_database_access(connection, role)


def grant_read_privileges(connection: Connection, role: str) -> None:
    """Grant `role` read privileges on the present and future objects of the schema shapedex."""
    _alter_read_privileges(connection, "GRANT", role)


def revoke_reader(connection: Connection, role: str) -> None:
    """Revoke the privileges that `grant_read_privileges` granted to `role`."""
    if role not in (readers := list_readers(connection)):
        raise NotFoundError(f"{role} is not a reader. The readers are: {', '.join(readers) or 'none'}.")
    _alter_read_privileges(connection, "REVOKE", role)


def _alter_read_privileges(connection: Connection, action: Literal["GRANT", "REVOKE"], role: str) -> None:
    [(owner, has_owner_privileges)] = connection.execute(
        """SELECT pg_get_userbyid(relowner), pg_has_role(relowner, 'USAGE') FROM pg_class
           WHERE oid = 'shapedex.alembic_version'::regclass"""
    )
    if not has_owner_privileges:
        raise InvalidRequestError(f"Only the library's owner, {owner}, can grant or revoke read access.")
    grantee_clause = sql.SQL("TO {}" if action == "GRANT" else "FROM {}").format(sql.Identifier(role))
    connection.execute(
        sql.SQL(_READ_PRIVILEGE_STATEMENTS).format(
            owner=sql.Identifier(owner), action=sql.SQL(action), grantee_clause=grantee_clause
        )
    )


def _create_role(connection: Connection, role: str, is_allowed: bool) -> None:
    """Create a login role. Unless `is_allowed`, raise `NotFoundError` with the statement for an administrator."""
    if not 0 < (byte_count := len(role.encode())) <= _MAX_ROLE_NAME_BYTES:
        raise InvalidRequestError(f"role ({role!r}) must have 1 to {_MAX_ROLE_NAME_BYTES} bytes, not {byte_count}.")
    statement = sql.SQL("CREATE ROLE {} LOGIN").format(sql.Identifier(role))
    if not is_allowed:
        raise NotFoundError(
            f"There is no role {role}. Have an administrator run `{statement.as_string(connection)} PASSWORD '…'`."
        )
    try:
        connection.execute(statement)
    except psycopg.errors.ReservedName as error:
        raise InvalidRequestError(f"PostgreSQL reserves the role name {role}. Choose another.") from error


def _has_write_privileges(connection: Connection, role: str) -> bool:
    query = """SELECT FROM pg_class WHERE relnamespace = 'shapedex'::regnamespace AND relkind = 'r'
               AND (has_table_privilege(%(role)s, oid, 'INSERT, UPDATE, DELETE, TRUNCATE')
                    OR pg_has_role(%(role)s, relowner, 'MEMBER'))"""
    return bool(connection.execute(query, {"role": role}).rowcount)


def _grant_database_access(connection: Connection, role: str) -> None:
    """Grant CONNECT on the database and USAGE on pgvector's schema, either of which an administrator may own."""
    missing_grants = connection.execute(
        """SELECT format('GRANT CONNECT ON DATABASE %%I TO %%I', current_database(), %(role)s::name),
                  has_database_privilege(current_database(), 'CONNECT WITH GRANT OPTION')
           WHERE NOT has_database_privilege(%(role)s::name, current_database(), 'CONNECT')
           UNION ALL
           SELECT format('GRANT USAGE ON SCHEMA %%s TO %%I', extnamespace::regnamespace, %(role)s::name),
                  has_schema_privilege(extnamespace, 'USAGE WITH GRANT OPTION')
           FROM pg_extension
           WHERE extname = 'vector' AND NOT has_schema_privilege(%(role)s::name, extnamespace, 'USAGE')""",
        {"role": role},
    ).fetchall()
    if denied_grants := [statement for statement, has_grant_option in missing_grants if not has_grant_option]:
        raise InvalidRequestError(f"First have an administrator run `{'; '.join(denied_grants)}`.")
    for statement, _ in missing_grants:
        connection.execute(statement)
