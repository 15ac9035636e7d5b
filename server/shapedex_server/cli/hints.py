"""Library errors and notes name no command-line option, so the options that resolve them are listed here."""

# Each hint begins with the whitespace that separates it from the message.
_HINT_BY_CODE = {
    "backup_exists": " Add --replace to overwrite it.",
    "class_exists": " To replace it, add --replace.",
    "library_exists": " Add --replace to replace it.",
    "no_worker": " Alternatively, omit --workers 0.",
    # This message ends with the output of pg_dump.
    "user_objects_backup_failed": "\nAdd --no-own to omit them.",
    "user_objects_choice_required": " Add --own if you trust the file, or --no-own to restore only the library.",
    "user_objects_exist": " Add --replace to take the backup's, or --no-own to keep the database's.",
    "user_objects_restore_failed": " Fix the cause, or use --no-own to restore only the library.",
}


def append_hint(message: str, code: str) -> str:
    """Return `message`, followed by the hint for the error or note `code` if there is one."""
    return message + _HINT_BY_CODE.get(code, "")
