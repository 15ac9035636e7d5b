"""Routes that manage classes and show their samples."""

from typing import Annotated

from fastapi import APIRouter, File, Path, Query, Response, UploadFile
from pydantic import BaseModel, Field

from shapedex import Library, Mesh, NotFoundError, render_sample_sheet, render_thumbnail
from shapedex.constants import DEFAULT_PREVIEW_SAMPLES, DEFAULT_SAMPLES, FUSED_METHOD, MAX_SAMPLES
from shapedex_server.api import models
from shapedex_server.api.parameters import ADMIN_ONLY, LibraryDependency, Method, SampleCount, read_uploads
from shapedex_server.api.responses import MeshResponse, PngResponse
from shapedex_server.api.routes.generators import load_generator

router = APIRouter(prefix="/api/classes", tags=["classes"])

SampleNumber = Annotated[int, Path(ge=1, le=MAX_SAMPLES)]
Seed = Annotated[int, Query(ge=0)]


class AddClassRequest(BaseModel):
    script: str
    name: str | None = Field(None, description="Default: the script's `shapeName()`.")
    samples: int = Field(DEFAULT_SAMPLES, ge=1, le=MAX_SAMPLES)
    seed: int = Field(0, ge=0)
    replace: bool = False


@router.get("")
def list_classes(library: LibraryDependency) -> models.ClassList:
    return models.ClassList.model_validate({"classes": library.classes.list()})


@router.post("", status_code=201)
def add_class(library: LibraryDependency, body: AddClassRequest, method: Method = FUSED_METHOD) -> models.ClassDetails:
    """Add a class from a generator script, and train it."""
    generator = load_generator(body.script)
    details = library.classes.add_generator(
        generator, name=body.name, samples=body.samples, seed=body.seed, replace=body.replace, method=method
    )
    return models.ClassDetails.model_validate(details)


@router.post("/{name}/examples", status_code=201)
def add_class_from_examples(
    library: LibraryDependency,
    name: str,
    files: Annotated[list[UploadFile], File(alias="file")],
    replace: bool = False,
    method: Method = FUSED_METHOD,
) -> models.ClassDetails:
    """Add a class from example meshes, and train it."""
    details = library.classes.add_examples(name, read_uploads(files), replace=replace, method=method)
    return models.ClassDetails.model_validate(details)


@router.get("/{name}")
def get_class(library: LibraryDependency, name: str) -> models.ClassDetails:
    return models.ClassDetails.model_validate(library.classes.get(name))


@router.post("/{name}/train")
def train_class(library: LibraryDependency, name: str, method: Method = FUSED_METHOD) -> models.ClassDetails:
    return models.ClassDetails.model_validate(library.classes.train(name, method=method))


@router.delete("/{name}", status_code=204, response_class=Response)
def remove_class(library: LibraryDependency, name: str) -> None:
    """A bundled class loses only its training."""
    library.classes.remove(name)


@router.get("/{name}/samples", dependencies=ADMIN_ONLY)
def list_samples(
    library: LibraryDependency, name: str, count: SampleCount = DEFAULT_PREVIEW_SAMPLES, seed: Seed = 0
) -> models.SampleList:
    return models.SampleList.model_validate({"samples": library.classes.sample(name, count, seed=seed)})


@router.get("/{name}/sheet", response_class=PngResponse, dependencies=ADMIN_ONLY)
def get_sample_sheet(
    library: LibraryDependency, name: str, count: SampleCount = DEFAULT_PREVIEW_SAMPLES, seed: Seed = 0
) -> Response:
    """A numbered contact sheet of the samples."""
    return PngResponse(render_sample_sheet(library.classes.sample(name, count, seed=seed)))


@router.get("/{name}/samples/{number}/thumbnail", response_class=PngResponse, dependencies=ADMIN_ONLY)
def get_sample_thumbnail(library: LibraryDependency, name: str, number: SampleNumber, seed: Seed = 0) -> Response:
    return PngResponse(render_thumbnail(_build_sample_mesh(library, name, number, seed)))


@router.get("/{name}/samples/{number}/mesh", response_class=MeshResponse, dependencies=ADMIN_ONLY)
def get_sample_mesh(library: LibraryDependency, name: str, number: SampleNumber, seed: Seed = 0) -> Response:
    return MeshResponse(_build_sample_mesh(library, name, number, seed), f"sample-{number}")


def _build_sample_mesh(library: Library, class_name: str, sample_number: int, seed: int) -> Mesh:
    samples = library.classes.sample(class_name, sample_number, seed=seed, offset=sample_number - 1)
    if not samples:
        raise NotFoundError(f"The class {class_name!r} has no sample {sample_number}.")
    return samples[0].mesh
