"""Learn a concept: propose samples, fit a one-class classifier to the picks, and keep the best-rated samples."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from shapedex.arrays import Array, serialize_arrays
from shapedex.classes import class_rows, concept_lookup, concept_rows
from shapedex.classes.class_editing import validate_name
from shapedex.classes.concept_lookup import ConceptInfo
from shapedex.classes.concept_rows import StoredConcept
from shapedex.classes.generators.bundle import BUNDLED_CONCEPT_RANGES, read_bundled_script
from shapedex.classes.generators.host import Generator, check_sample_count
from shapedex.classes.learning.classifier import OneClassClassifier, fit_classifier
from shapedex.classes.learning.relevance import propose_points
from shapedex.classes.samples import Sample, build_samples
from shapedex.classes.training import Trainer
from shapedex.constants import CLASSIFIER_KINDS, DEFAULT_CLASSIFIER, DEFAULT_PROPOSALS, MAX_PICKS
from shapedex.db.connection import Connection
from shapedex.errors import InvalidRequestError, NotFoundError

# The number of picks that a bundled concept draws from its rule.
_RULE_PICK_COUNT = 20
# The classifier needs only parameters, so meshes are built for just the best of many candidates.
_CANDIDATE_COUNT = 2000
_SAMPLE_COUNT = 8


@dataclass(frozen=True)
class ProposalRound:
    # The canonical name of the concept.
    name: str
    proposals: list[Sample]


def propose_samples(connection: Connection, name: str, count: int = DEFAULT_PROPOSALS) -> ProposalRound:
    """Store and return `count` new proposals. They cover the whole domain at first, and later lie near the picks."""
    check_sample_count(count)
    with connection.transaction():
        concept = _get_or_create_concept(connection, name)
        generator = Generator.load(concept.script, concept.noun)
        if not (generator.upper_bounds > generator.lower_bounds).any():
            raise InvalidRequestError(f"The generator of {concept.noun!r} has no parameters that vary.")
        picks = np.reshape(
            concept_rows.list_proposal_points(connection, concept, concept.picks), (-1, len(generator.domain))
        )
        rng = np.random.default_rng(concept.proposal_count)
        points = generator.map_from_unit_cube(propose_points(generator.map_to_unit_cube(picks), count, rng))
        numbers = concept_rows.add_proposals(connection, concept, points.tolist())
        return ProposalRound(concept.name, build_samples(generator, numbers, points))


def get_proposals(connection: Connection, name: str, numbers: Sequence[int]) -> list[Sample]:
    if (concept := concept_rows.find_stored_concept(connection, name)) is None:
        raise NotFoundError(f"Nothing has been proposed for {name!r}.")
    _check_proposal_numbers(concept, numbers)
    points = np.array(concept_rows.list_proposal_points(connection, concept, numbers))
    return build_samples(Generator.load(concept.script, concept.noun), numbers, points)


def learn_concept(
    trainer: Trainer, name: str, picks: Sequence[int], classifier: str | None = None, replace: bool = False
) -> ConceptInfo:
    """Add `picks` to the earlier ones, unless `replace` is set, and make the concept searchable."""
    if classifier is not None and classifier not in CLASSIFIER_KINDS:
        raise InvalidRequestError(f"There is no classifier {classifier!r}. Choose from {', '.join(CLASSIFIER_KINDS)}.")
    connection = trainer.connection
    with connection.transaction():
        concept = _get_or_create_concept(connection, concept_lookup.get_concept(connection, name).name)
        _check_proposal_numbers(concept, picks)
        all_picks = sorted({*picks, *([] if replace else concept.picks)})
        if not 1 <= len(all_picks) <= MAX_PICKS:
            raise InvalidRequestError(
                f"Pick from 1 to {MAX_PICKS} proposals by number, not {len(all_picks)}. Five is usually enough."
            )
        _fit_concept(connection, concept, all_picks, classifier or concept.classifier or DEFAULT_CLASSIFIER)
        trainer.train_in_active_version(concept.name)
    return concept_lookup.get_concept(connection, name)


def train_concept(trainer: Trainer, name: str, method: str) -> None:
    """Compute whatever a search for a learned or bundled concept by `method` lacks."""
    with trainer.connection.transaction():
        _get_or_create_concept(trainer.connection, name)
    trainer.train_in_active_version(name, method)


def remove_concept(connection: Connection, name: str) -> ConceptInfo:
    """A bundled concept is reset to its rule."""
    info = concept_lookup.get_concept(connection, name)
    class_rows.delete_class(connection, info.name)
    return info


def select_best_points(generator: Generator, classifier: OneClassClassifier, picks: Array) -> Array:
    """Return the candidates with the highest decision values. Some are drawn near `picks`, as matches can be rare."""
    rng = np.random.default_rng(0)
    candidates = generator.map_from_unit_cube(propose_points(generator.map_to_unit_cube(picks), _CANDIDATE_COUNT, rng))
    return np.asarray(candidates[np.argsort(-classifier.compute_decision_values(candidates))[:_SAMPLE_COUNT]])


def _get_or_create_concept(connection: Connection, name: str) -> StoredConcept:
    """The concept stays locked until the transaction ends."""
    class_rows.lock_name(connection, name)
    if concept := concept_rows.find_stored_concept(connection, name):
        return concept
    if bundled := concept_lookup.find_concept(connection, name):
        concept = concept_rows.create_concept(connection, bundled.name, bundled.noun, read_bundled_script(bundled.noun))
        generator = Generator.load(concept.script, concept.noun).restrict_domain(BUNDLED_CONCEPT_RANGES[concept.name])
        picks = concept_rows.add_proposals(
            connection, concept, generator.sample_parameters(_RULE_PICK_COUNT, 0).tolist()
        )
        _fit_concept(connection, concept, picks, DEFAULT_CLASSIFIER)
        return _get_or_create_concept(connection, name)
    canonical_name, noun = concept_lookup.parse_concept_name(connection, name)
    return concept_rows.create_concept(connection, validate_name(canonical_name), noun.name, str(noun.script))


def _fit_concept(connection: Connection, concept: StoredConcept, picks: Sequence[int], kind: str) -> None:
    generator = Generator.load(concept.script, concept.noun)
    points = np.array(concept_rows.list_proposal_points(connection, concept, picks))
    classifier = fit_classifier(points, generator.lower_bounds, generator.upper_bounds, kind)
    concept_rows.save_classifier(connection, concept, picks, kind, serialize_arrays(asdict(classifier)))
    meshes = generator.build_meshes(select_best_points(generator, classifier, points))
    class_rows.replace_samples(connection, concept.id, [mesh.to_bytes() for mesh in meshes])


def _check_proposal_numbers(concept: StoredConcept, numbers: Sequence[int]) -> None:
    for number in numbers:
        if not 1 <= number <= concept.proposal_count:
            raise NotFoundError(
                f"{concept.name!r} has proposals 1 to {concept.proposal_count}, and no number {number}."
            )
