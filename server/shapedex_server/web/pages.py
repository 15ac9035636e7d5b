"""Serve the single-page application at each of its routes, and its static files."""

from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_PAGE_ROUTES = ("/", "/shapes/{shape_id}", "/teach", "/generators", "/duplicates", "/status", "/docs")
# The browser revalidates every file, so it never mixes scripts from two releases.
_CACHE_HEADERS = {"Cache-Control": "no-cache"}


class _RevalidatedStaticFiles(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers.update(_CACHE_HEADERS)
        return response


def add_pages(app: FastAPI) -> None:
    async def get_page() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "index.html", headers=_CACHE_HEADERS)

    for route in _PAGE_ROUTES:
        app.get(route, include_in_schema=False)(get_page)
    app.mount("/static", _RevalidatedStaticFiles(directory=_STATIC_DIRECTORY))
