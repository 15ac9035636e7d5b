"""Routes that learn and manage concepts."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from shapedex import render_sample_sheet, render_thumbnail
from shapedex.constants import CLASSIFIER_KINDS, DEFAULT_PROPOSALS, MAX_PICKS
from shapedex_server.api import models
from shapedex_server.api.parameters import ADMIN_ONLY, LibraryDependency, SampleCount
from shapedex_server.api.responses import MeshResponse, PngResponse

router = APIRouter(prefix="/api/concepts", tags=["concepts"])

# The library validates the value.
ClassifierKind = Annotated[str, Field(json_schema_extra={"enum": list(CLASSIFIER_KINDS)})]


class LearnConceptRequest(BaseModel):
    picks: list[int] = Field(max_length=MAX_PICKS, description="The numbers of the matching proposals.")
    filter: ClassifierKind | None = Field(None, description="The kind of one-class classifier.")
    replace: bool = Field(False, description="Discard the earlier picks.")


@router.get("")
def list_concepts(library: LibraryDependency) -> models.ConceptList:
    return models.ConceptList.model_validate({"concepts": library.concepts.list()})


@router.get("/{name}")
def get_concept(library: LibraryDependency, name: str) -> models.ConceptInfo:
    return models.ConceptInfo.model_validate(library.concepts.get(name))


@router.post("/{name}/proposals", status_code=201)
def propose_samples(
    library: LibraryDependency, name: str, count: SampleCount = DEFAULT_PROPOSALS
) -> models.ProposalRound:
    """Generate a round of samples. They cover the whole class at first, and lie near the picks once there are any."""
    proposal_round = library.concepts.propose(name, count)
    concept_url = f"{router.prefix}/{quote(proposal_round.name)}"
    proposals = [
        models.Proposal(
            number=sample.number,
            parameters=sample.parameters,
            thumbnail=f"{concept_url}/proposals/{sample.number}/thumbnail",
        )
        for sample in proposal_round.proposals
    ]
    sheet_url = f"{concept_url}/sheet?first={proposals[0].number}&count={count}"
    return models.ProposalRound(name=proposal_round.name, sheet=sheet_url, proposals=proposals)


@router.get("/{name}/sheet", response_class=PngResponse, dependencies=ADMIN_ONLY)
def get_proposal_sheet(
    library: LibraryDependency,
    name: str,
    first: Annotated[int, Query(ge=1, description="The number of the first proposal.")] = 1,
    count: SampleCount = DEFAULT_PROPOSALS,
) -> Response:
    """A numbered contact sheet of the proposals."""
    return PngResponse(render_sample_sheet(library.concepts.get_proposals(name, range(first, first + count))))


@router.get("/{name}/proposals/{number}/thumbnail", response_class=PngResponse, dependencies=ADMIN_ONLY)
def get_proposal_thumbnail(library: LibraryDependency, name: str, number: int) -> Response:
    [proposal] = library.concepts.get_proposals(name, [number])
    return PngResponse(render_thumbnail(proposal.mesh))


@router.get("/{name}/proposals/{number}/mesh", response_class=MeshResponse, dependencies=ADMIN_ONLY)
def get_proposal_mesh(library: LibraryDependency, name: str, number: int) -> Response:
    [proposal] = library.concepts.get_proposals(name, [number])
    return MeshResponse(proposal.mesh, f"proposal-{number}")


@router.post("/{name}/picks")
def learn_concept(library: LibraryDependency, name: str, body: LearnConceptRequest) -> models.ConceptInfo:
    """Fit the concept to `picks` and, unless `replace` is set, to the earlier picks."""
    concept = library.concepts.learn(name, body.picks, classifier=body.filter, replace=body.replace)
    return models.ConceptInfo.model_validate(concept)


@router.delete("/{name}", status_code=204, response_class=Response)
def remove_concept(library: LibraryDependency, name: str) -> None:
    """A bundled concept is reset to its rule."""
    library.concepts.remove(name)
