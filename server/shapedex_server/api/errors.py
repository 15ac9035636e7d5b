"""Convert every failure to the JSON body `{"detail": message, "code": identifier}`."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from shapedex import EmbeddingsUnavailableError, InvalidRequestError, NotFoundError, ShapedexError, UnavailableError
from shapedex_server.api import models

# With the key `model`, FastAPI would declare each route's own media type, such as image/png.
_ERROR_CONTENT = {"application/json": {"schema": models.Error.model_json_schema()}}
ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request is invalid or was rejected.", "content": _ERROR_CONTENT},
    503: {"description": "The database is unavailable, or the index is not built yet.", "content": _ERROR_CONTENT},
}
# The first match applies, so a subclass precedes its base class.
_STATUS_BY_ERROR_TYPE = {NotFoundError: 404, EmbeddingsUnavailableError: 409, UnavailableError: 503, ShapedexError: 422}
# For the errors that Starlette and FastAPI raise themselves.
_CODE_BY_STATUS = {400: "malformed_body", 404: NotFoundError.code, 405: "method_not_allowed"}


class HttpError(HTTPException):
    """A failure in the HTTP layer. Like that of `ShapedexError`, `code` is a stable identifier for programs."""

    def __init__(self, status_code: int, code: str, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status_code, detail, headers)
        self.code = code

    def to_response(self) -> JSONResponse:
        # A message may quote a lone surrogate, which UTF-8 cannot encode.
        body = models.Error(detail=self.detail.encode(errors="replace").decode(), code=self.code)
        return JSONResponse(body.model_dump(), self.status_code, self.headers)


def add_error_handlers(app: FastAPI) -> None:
    async def handle_error(_: Request, error: Exception) -> JSONResponse:
        return _to_http_error(error).to_response()

    # Starlette raises the error again after the handler for `Exception`, so that the server logs its traceback.
    for error_type in (ShapedexError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(error_type, handle_error)


def _to_http_error(error: Exception) -> HttpError:
    match error:
        case HttpError():
            return error
        case HTTPException():
            code = _CODE_BY_STATUS.get(error.status_code, ShapedexError.code)
            return HttpError(error.status_code, code, error.detail, error.headers)
        case ShapedexError():
            statuses = (status for error_type, status in _STATUS_BY_ERROR_TYPE.items() if isinstance(error, error_type))
            return HttpError(next(statuses), error.code, str(error))
        case RequestValidationError():
            messages = (f"{'.'.join(map(str, item['loc'][1:])) or 'body'}: {item['msg']}" for item in error.errors())
            return HttpError(422, InvalidRequestError.code, "; ".join(messages))
    return HttpError(500, "internal_error", "Internal server error. The server's log has the traceback.")
