"""The route for the generator editor's live preview."""

import numpy as np
from fastapi import APIRouter
from pydantic import BaseModel, Field, FiniteFloat

from shapedex import Generator
from shapedex_server.api import models

router = APIRouter(prefix="/api/generators", tags=["classes"])


class PreviewRequest(BaseModel):
    script: str
    parameters: dict[str, FiniteFloat] = Field({}, description="By name. Each defaults to the midpoint of its range.")


def load_generator(script: str) -> Generator:
    return Generator.load(script, script_label="The script")


@router.post("/preview")
def preview_generator(body: PreviewRequest) -> models.Preview:
    """Run a script once, with each parameter clamped to its range. Nothing is stored."""
    generator = load_generator(body.script)
    values = [
        body.parameters.get(parameter.name, (parameter.low + parameter.high) / 2) for parameter in generator.domain
    ]
    point = np.clip(values, generator.lower_bounds, generator.upper_bounds)
    [mesh] = generator.build_meshes(point[None])
    return models.Preview(
        name=generator.name,
        domain=[models.Parameter.model_validate(parameter) for parameter in generator.domain],
        parameters=generator.label_parameters(point),
        vertices=mesh.vertices.ravel().tolist(),
        faces=mesh.faces.ravel().tolist(),
    )
