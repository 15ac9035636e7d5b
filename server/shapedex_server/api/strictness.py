"""Reject parameters that FastAPI would ignore. A mistyped filter must not return unfiltered results."""

from collections.abc import Collection, Iterable
from typing import Any

from fastapi import Request

from shapedex_server.api.errors import HttpError


async def reject_ignored_parameters(request: Request) -> None:
    """Raise for a query parameter or form field that the OpenAPI document lacks, or a scalar with two values."""
    document = request.app.openapi()
    operation = document["paths"].get(request.scope["route"].path_format, {}).get(request.method.lower())
    if operation is None:
        return
    schemas = {item["name"]: item["schema"] for item in operation.get("parameters", []) if item["in"] == "query"}
    _check_names(request.query_params, schemas, "query parameter")
    for name in request.query_params:
        if len(set(request.query_params.getlist(name))) > 1 and not _is_array(schemas[name]):
            raise HttpError(422, "repeated_parameter", f"The query parameter {name} takes only one value.")
    if form := operation.get("requestBody", {}).get("content", {}).get("multipart/form-data"):
        field_names = document["components"]["schemas"][form["schema"]["$ref"].rpartition("/")[2]]["properties"]
        # FastAPI has already parsed the body.
        _check_names(await request.form(), field_names, "form field")


def _check_names(names: Iterable[str], known_names: Collection[str], noun: str) -> None:
    for name in names:
        if name not in known_names:
            choices = f"Choose from {', '.join(known_names)}." if known_names else "This route takes none."
            raise HttpError(422, "unknown_parameter", f"There is no {noun} {name!r:.100}. {choices}")


def _is_array(schema: dict[str, Any]) -> bool:
    return any(option.get("type") == "array" for option in schema.get("anyOf", [schema]))
