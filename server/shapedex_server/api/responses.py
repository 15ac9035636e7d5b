"""Binary responses."""

from urllib.parse import quote

from fastapi import Response

from shapedex import ExportFormat, Mesh, export_mesh

DEFAULT_MESH_FORMAT: ExportFormat = "ply"


class PngResponse(Response):
    media_type = "image/png"


class DownloadResponse(Response):
    """An attachment. FastAPI reads the default of `status_code` for the OpenAPI document."""

    media_type = "application/octet-stream"

    def __init__(self, content: bytes, file_name: str, status_code: int = 200) -> None:
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(file_name, safe='')}"}
        super().__init__(content, status_code, headers)


class MeshResponse(DownloadResponse):
    """A download named `stem.file_format`."""

    def __init__(
        self, mesh: Mesh, stem: str, file_format: ExportFormat = DEFAULT_MESH_FORMAT, status_code: int = 200
    ) -> None:
        super().__init__(export_mesh(mesh, file_format), f"{stem}.{file_format}", status_code)
