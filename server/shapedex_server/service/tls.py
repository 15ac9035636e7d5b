"""Load the certificate and private key for `serve`."""

import ssl
from pathlib import Path
from typing import NoReturn

from shapedex import InvalidRequestError


def load_tls_context(certificate_path: Path | None, key_path: Path | None) -> ssl.SSLContext | None:
    """Return None if neither path is given."""
    if certificate_path is None and key_path is None:
        return None
    if certificate_path is None or key_path is None:
        raise InvalidRequestError("--tls-cert and --tls-key must be given together. They may name the same file.")
    # OpenSSL's errors do not identify the invalid file.
    for option, path, label in (
        ("--tls-cert", certificate_path, "CERTIFICATE"),
        ("--tls-key", key_path, "PRIVATE KEY"),
    ):
        try:
            if f"{label}-----".encode() not in path.read_bytes():
                raise InvalidRequestError(f"{option} ({path}) contains no {label.lower()} in PEM format.")
        except OSError as error:
            raise InvalidRequestError(f"Cannot read {option} ({path}): {error.strerror}.") from error

    def reject_passphrase() -> NoReturn:
        # OpenSSL would prompt on the terminal, which a service lacks.
        raise InvalidRequestError(f"--tls-key ({key_path}) is encrypted. Decrypt it with `openssl pkey`.")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate_path, key_path, reject_passphrase)
    except ssl.SSLError as error:
        is_mismatch = error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
        cause = "the key does not match the certificate" if is_mismatch else error.reason or "invalid PEM data"
        raise InvalidRequestError(
            f"Cannot load --tls-cert ({certificate_path}) with --tls-key ({key_path}): {cause}."
        ) from error
    return context
