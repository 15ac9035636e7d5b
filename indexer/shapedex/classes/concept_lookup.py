"""Look up concepts, and split text into an adjective and a noun."""

from dataclasses import dataclass

from shapedex.classes import class_lookup, class_rows, concept_rows
from shapedex.classes.class_lookup import ClassDetails
from shapedex.classes.generators.bundle import BUNDLED_CONCEPT_RANGES
from shapedex.constants import DEFAULT_CLASSIFIER
from shapedex.db.connection import Connection
from shapedex.errors import InvalidRequestError, NotFoundError

_MAX_NOUN_WORDS = 20


@dataclass(frozen=True)
class ConceptInfo:
    name: str
    noun: str
    # The kind of its one-class classifier. None until there are picks.
    filter: str | None
    proposals: int
    # The numbers of the proposals from which it was learned.
    picks: list[int]
    bundled: bool


def list_concepts(connection: Connection) -> list[ConceptInfo]:
    names = [*BUNDLED_CONCEPT_RANGES, *(concept.name for concept in concept_rows.list_stored_concepts(connection))]
    info_by_name = {info.name: info for name in names if (info := find_concept(connection, name))}
    return [info for _, info in sorted(info_by_name.items())]


def find_concept(connection: Connection, name: str) -> ConceptInfo | None:
    """A bundled concept that has not been used yet has a classifier, but no picks."""
    bundled_name = class_rows.find_equivalent_name(connection, name, list(BUNDLED_CONCEPT_RANGES))
    if stored := concept_rows.find_stored_concept(connection, name):
        is_bundled = bundled_name is not None
        return ConceptInfo(stored.name, stored.noun, stored.classifier, stored.proposal_count, stored.picks, is_bundled)
    if bundled_name and not class_lookup.find_class(connection, name):
        return ConceptInfo(bundled_name, bundled_name.split()[-1], DEFAULT_CLASSIFIER, 0, [], bundled=True)
    return None


def get_concept(connection: Connection, name: str) -> ConceptInfo:
    if (info := find_concept(connection, name)) is None:
        raise NotFoundError(f"There is no concept called {name!r}. Begin with `shapedex concept propose`.")
    return info


def split_adjective_noun(connection: Connection, text: str) -> tuple[str, ClassDetails] | None:
    """The noun is the longest proper suffix of `text` that names a class with a generator."""
    words = text.lower().replace("_", " ").replace("-", " ").split()
    for start in range(max(1, len(words) - _MAX_NOUN_WORDS), len(words)):
        noun = class_lookup.find_class(connection, " ".join(words[start:]))
        if noun and noun.script:
            return " ".join(words[:start]), noun
    return None


def parse_concept_name(connection: Connection, text: str) -> tuple[str, ClassDetails]:
    """Return the canonical name of a new concept, and its noun."""
    if class_lookup.find_class(connection, text):
        raise InvalidRequestError(f"{text!r} is a class. A concept is an adjective before a class, as in 'tall mug'.")
    if (parts := split_adjective_noun(connection, text)) is None:
        nouns = ", ".join(info.name for info in class_lookup.list_classes(connection) if info.source != "examples")
        raise NotFoundError(f"{text!r} does not end in a class that has a generator. Those are: {nouns}.")
    adjective, noun = parts
    return f"{adjective} {noun.name}", noun
