"""Bulk-load NumPy arrays with PostgreSQL's binary COPY, without a Python loop over rows.

An encoded column is an `(n, width)` uint8 array that has one value's binary representation in each row.
"""

import numpy as np

from shapedex.db.connection import Connection

# The signature, the flags and the length of the header extension.
_COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_COPY_TRAILER = b"\xff\xff"
_TYPE_OIDS = {">i8": 20, ">f4": 700}


def encode_scalars(values: np.ndarray, dtype: str = ">i8") -> np.ndarray:
    """Encode `(n,)` `values` as the big-endian `dtype`. The default is bigint."""
    return _view_bytes(values.astype(dtype))


def encode_repeated_text(text: str, row_count: int) -> np.ndarray:
    return np.tile(np.frombuffer(text.encode(), np.uint8), (row_count, 1))


def encode_half_vectors(vectors: np.ndarray) -> np.ndarray:
    """Encode `(n, d)` `vectors` as halfvec."""
    return _prepend_header(np.array([vectors.shape[1], 0], ">i2"), _view_bytes(vectors.astype(">f2")))


def encode_arrays(rows: np.ndarray, dtype: str) -> np.ndarray:
    """Encode `(n, k)` `rows` as bigint[] if `dtype` is ">i8", or as real[] if it is ">f4"."""
    elements = _prepend_length(encode_scalars(rows.ravel(), dtype)).reshape(len(rows), -1)
    # The dimension count, the null flag, the element type, the length and the lower bound.
    return _prepend_header(np.array([1, 0, _TYPE_OIDS[dtype], rows.shape[1], 1], ">i4"), elements)


def copy_columns(connection: Connection, table: str, **columns: np.ndarray) -> None:
    """Append rows to `table`. `columns` maps column names to encoded columns of equal length."""
    fields = np.hstack([_prepend_length(column) for column in columns.values()])
    rows = _prepend_header(np.array([len(columns)], ">i2"), fields)
    with connection.cursor().copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)") as stream:
        stream.write(_COPY_HEADER + rows.tobytes() + _COPY_TRAILER)


def _view_bytes(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows).view(np.uint8).reshape(len(rows), -1)


def _prepend_header(header: np.ndarray, column: np.ndarray) -> np.ndarray:
    return np.hstack([np.tile(_view_bytes(header[None]), (len(column), 1)), column])


def _prepend_length(column: np.ndarray) -> np.ndarray:
    return _prepend_header(np.array([column.shape[1]], ">i4"), column)
