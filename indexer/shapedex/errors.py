"""Expected failures. Each message states the cause and, where there is one, the fix."""


class ShapedexError(Exception):
    """The root of every expected failure. `code` is a stable identifier for programs; the message is for people."""

    code = "error"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


class ParseError(ShapedexError):
    """A file or array holds no usable geometry or image."""

    code = "parse_error"


class InvalidRequestError(ShapedexError):
    """An argument is invalid, or conflicts with the state of the library."""

    code = "invalid_request"


class NotFoundError(ShapedexError):
    """An argument names something that the library does not contain."""

    code = "not_found"


class UnavailableError(ShapedexError):
    """The database or the index is unavailable."""

    code = "unavailable"


class EmbeddingsUnavailableError(UnavailableError):
    """The request needs multi-view embeddings, and no shape has one."""

    code = "embeddings_unavailable"


class ModelUnavailableError(EmbeddingsUnavailableError):
    """The image-text model is disabled or cannot be loaded."""

    code = "model_unavailable"

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"Free text, images and the method `learned` need the image-text model, but {self.cause}."


class LibraryClosedError(UnavailableError):
    """The library, or the worker, was closed before the operation completed."""

    code = "closed"

    def __init__(self, message: str = "The library is closed.") -> None:
        super().__init__(message)
