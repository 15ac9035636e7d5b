"""The base class of the results that describe an indexed shape."""


class ShapeRecord:
    """Wherever a shape id is expected, an instance can be passed instead."""

    id: int
