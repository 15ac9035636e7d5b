"""Extract filters from phrases such as "about 40 x 40 x 20 mm with four 5 mm holes".

A number that can be part of a name is left in the text: "M5x20", "2x4 brick" and "28 mm miniature" have no filter.
"""

import re
from dataclasses import dataclass, field

from shapedex.search.hole_phrases import extract_holes
from shapedex.search.phrase_grammar import HOLES_MARKER, LENGTH, MARKER, Conditions, PhraseText
from shapedex.search.size_phrases import extract_box, extract_sizes

_CONNECTOR = (
    r"(?:[,;:()&.]|(?<!\w)(?:an?|and|but|with|of|in|x|by|that|which|is|are|has|have|having|measur\w+|size[ds]?"
    r"|dimensions?|overall|exactly)(?!\w))"
)

# The other conditions of a phrase that an option replaces.
_OVERRIDDEN_NAMES_BY_OPTION = {
    "dimensions": ("tolerance",),
    "hole_diameter": ("hole_tolerance",),
    "holes": ("min_holes", "max_holes"),
    "min_holes": ("holes",),
    "max_holes": ("holes",),
}


@dataclass
class Extraction:
    # The words that remain. It can be empty.
    text: str
    conditions: Conditions = field(default_factory=dict)
    ignored_phrases: list[str] = field(default_factory=list)

    @property
    def unused_text(self) -> str:
        """The text whose measurements did not become conditions. It is empty if there are none."""
        has_measurement = re.search(rf"(?<![\w.]){LENGTH}(?!\w)|\b(holes|bores?)\b", self.text)
        return ", ".join([*([self.text] if has_measurement else []), *self.ignored_phrases])

    def omit_overridden(self, options: Conditions) -> Conditions:
        """Return the conditions over which none of the explicit `options` takes precedence."""
        overridden = {name for option in options for name in (option, *_OVERRIDDEN_NAMES_BY_OPTION.get(option, ()))}
        return {name: value for name, value in self.conditions.items() if name not in overridden}


def extract_conditions(text: str) -> Extraction:
    """If there are no conditions, `text` is returned unchanged."""
    phrases = PhraseText(text)
    if not re.search(r"\d|hole|bore", phrases.remainder):
        return Extraction(text)
    extract_box(phrases)
    extract_holes(phrases)
    extract_sizes(phrases)
    if not phrases.conditions:
        return Extraction(text)
    remainder = phrases.remainder.replace(HOLES_MARKER, MARKER)
    remainder = re.sub(rf"(?:{_CONNECTOR} ?){{0,8}}{MARKER}(?: ?{_CONNECTOR})*", " ", remainder)
    words = re.sub(r"^(an?|the)( |$)", "", " ".join(remainder.split()))
    return Extraction(words, phrases.conditions, phrases.ignored_phrases)
