"""The regular expressions that phrases about sizes and about holes share, and the text that they are extracted from."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from shapedex.units import MILLIMETRES_BY_UNIT_NAME, NUMBER_PATTERN, normalize_quantities

# Keyword arguments of `Filter`.
type Conditions = dict[str, Any]

_UNIT_WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_TEEN_WORDS = [
    "ten",
    "eleven",
    "twelve",
    *(f"{stem}teen" for stem in ("thir", "four", "fif", "six", "seven", "eigh", "nine")),
]
_TENS_WORDS = [f"{stem}ty" for stem in ("twen", "thir", "for", "fif", "six", "seven", "eigh", "nine")]
COUNT_BY_WORD = {
    word: count
    for count, word in enumerate(
        ["zero", *_UNIT_WORDS, *_TEEN_WORDS]
        + [f"{tens}-{unit}".rstrip("-") for tens in _TENS_WORDS for unit in ("", *_UNIT_WORDS)]
    )
} | {"no": 0, "without": 0, "without any": 0, "a single": 1, "a pair of": 2, "a dozen": 12}
# These replace the phrases that have been extracted. They count as whitespace, so normalised text never contains them.
MARKER, HOLES_MARKER = "\x1f", "\x1e"


def join_alternatives(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, sorted(words, key=len, reverse=True)))})"


_PREPOSITION_IN = (
    r"in (?:an?|the|each|any|all|its?|my|size|total|stock|one|two|three|mm|cm|inches|\w+met(?:er|re)s|\w*steel"
    r"|stainless|alumin\w+|brass|bronze|copper|titanium|metal|plastic|acrylic|rubber|resin|pla|petg|abs|asa|tpu|nylon"
    r"|\w*wood|mdf|black|white|gr[ae]y|red|green|blue|stl|step|3mf|obj)\b"
)
UNIT = rf"(?:[ -]?(?!{_PREPOSITION_IN}){join_alternatives(MILLIMETRES_BY_UNIT_NAME)}(?![a-wyz]))"
LENGTH = rf"{NUMBER_PATTERN}{UNIT}"
SIDE = rf"{NUMBER_PATTERN}{UNIT}?"
TOLERANCE_SIGN = r"(?:±|\+/?-) ?"
TOLERANCE = rf"{SIDE}(?: ?%)?"
BOUND = (
    r"(?:(?P<at_least>at least |min(?:imum|\.)? |not? (?:(?:fewer|less|smaller|shorter) than|under|below) |(?:>=|≥) ?)"
    r"|(?P<at_most>at most |up to |max(?:imum|\.)? |(?:<=|≤) ?"
    r"|not? (?:(?:more|greater|larger|bigger|longer) than|over|above|exceeding) )"
    r"|(?P<above>over |above |(?:more|greater|larger|bigger|longer) than |> ?)"
    r"|(?P<below>under |below |(?:fewer|less|smaller|shorter) than |< ?))"
)
DIAMETER_WORD = r"(?:diameter|diam?\b\.?)"
SIDE_ADJECTIVE = r"(?:long|wide|thick|tall|high|deep|across|in (?:diameter|length|width|height|thickness))"
_UNIT_WORD = join_alternatives(name for name in MILLIMETRES_BY_UNIT_NAME if name.isalpha() and name != "in")
_SPELLING_RULES = [
    (r"[⌀∅φ](?= ?\d)", "ø"),
    (r"(?<=[\d ])[×✕✖\u0445](?= ?[\dø])", "x"),
    # A drawing's callout omits the noun: "4 x Ø5 thru".
    (rf"((?:ø ?|\bm){SIDE}) (?:thru|through)\b(?![ -](?:hole|bore))", r"\1 holes"),
    (r"\bw/(?!o) ?", "with "),
    (rf"\b({join_alternatives(_TENS_WORDS)}) (?={join_alternatives(_UNIT_WORDS)} holes)", r"\1-"),
    (r"\bhalf(?: an)?[ -]inch\b", "1/2 inch"),
    (r"(?<!three[ -])\bquarter[ -]inch\b", "1/4 inch"),
    (r"\bcubic (mm|cm|m|in|ft)(?:ch|ches)?\b", r"\g<1>3"),
    (rf"(?<=\d)(?: ?\((?:in )?({_UNIT_WORD}|in)\)|,? in ({_UNIT_WORD})\b)", r" \1\2"),
]


class PhraseText:
    """Normalised text, from which phrases are moved to `conditions`."""

    def __init__(self, text: str) -> None:
        self.remainder, self.conditions = normalize_quantities(text), dict[str, Any]()
        # These were understood and removed, but no filter can express them.
        self.ignored_phrases = list[str]()
        for pattern, replacement in _SPELLING_RULES:
            self.remainder = re.sub(pattern, replacement, self.remainder)

    def extract(self, pattern: str, interpret: Callable[[re.Match[str]], Conditions]) -> None:
        """A match stays in the text if `interpret` returns no condition, or one that is already set."""

        def replace_phrase(match: re.Match[str]) -> str:
            conditions = interpret(match)
            if not conditions or any(name in self.conditions for name in conditions):
                return match[0]
            self.conditions.update(conditions)
            return MARKER

        self.remainder = re.sub(delimit_pattern(pattern), replace_phrase, self.remainder)


def delimit_pattern(pattern: str) -> str:
    """Neither end of a match may be inside a longer name or number, such as "m5x20x3" or "2027-01-07"."""
    return rf"(?<![\w×*#])(?<!\w[-./])(?<!\d,)(?:{pattern})(?![\w×*]|[.,/]\d)"
