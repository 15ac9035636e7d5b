"""Extract the filters on holes from phrases such as "four 5 mm holes", "2 holes for M5 screws" and "8 mm ID"."""

import re

from shapedex.search.phrase_grammar import (
    BOUND,
    COUNT_BY_WORD,
    DIAMETER_WORD,
    HOLES_MARKER,
    LENGTH,
    SIDE,
    SIDE_ADJECTIVE,
    TOLERANCE,
    TOLERANCE_SIGN,
    Conditions,
    PhraseText,
    delimit_pattern,
    join_alternatives,
)
from shapedex.units import DIMENSION_SEPARATOR_PATTERN, parse_length, parse_tolerance

# From a metric thread's tap drill to its clearance hole.
_THREAD_TOLERANCE = "20%"
# In "a disc with 4 holes, 80 mm diameter", a diameter above this many millimetres is the part's.
_MAX_DETACHED_DIAMETER = 16
_COUNT = rf"(?:\d{{1,6}}|{join_alternatives(COUNT_BY_WORD)})"
_ADJECTIVES = (
    rf"(?:(?:{DIAMETER_WORD}|through|thru|blind|round|circular|mounting|screw|bolt|fixing|clearance|tapped|threaded"
    r"|drilled|countersunk|counterbored|cent(?:re|er|ral)|corner|cross|pilot|dowel|small|large|equal"
    r"|(?:equally|evenly)[ -]spaced)[ -]){0,3}"
)
# The number after such a word is part of a name.
_NOT_AFTER_NAME = "".join(rf"(?<!\b{word} )" for word in ("nema", "pi", "ender", "type", "gt2", "size", r"no\."))
_QUANTITY = (
    rf"(?:{BOUND}|exactly |between )?{_NOT_AFTER_NAME}(?P<count>{_COUNT})"
    rf"(?:(?: to | or | and |[-–](?=\d+ holes))(?P<last_count>{_COUNT})"
    r"|(?P<or_more>\+| or more)|(?P<or_fewer> or (?:fewer|less)))?"
    # Before a singular, "20 5 mm bore" and "3 screw hole" have no count.
    r"(?: ?x ?| off |[ -](?=hole\b|[^,;]{0,50}?\b(?:hole|bore)s\b)"
    r"|(?:(?<=\bone)|(?<=single)|(?<=\b1)|(?<=\bno)|(?<=without)) )"
)
_THREAD = r"\d+(?:\.\d+)?"
_LEADING_DIAMETER = (
    rf"(?:m(?P<thread>{_THREAD})|(?:ø ?|{DIAMETER_WORD} )(?P<marked>{SIDE})|(?P<diameter>{LENGTH}|\d+\.\d+))"
    rf"(?: ?{TOLERANCE_SIGN}(?P<tolerance>{TOLERANCE}))?[ -]"
)
_TRAILING_DIAMETER = (
    rf"(?: for)? m(?P<last_thread>{_THREAD})(?: (?:screw|bolt)s?)?"
    r"|(?:,? each| of| at| with|:|(?P<comma>,))?(?: a| of)?(?: \(| )"
    rf"(?:(?:ø ?|{DIAMETER_WORD}(?: of|:| ?=)? ?)(?P<last_marked>(?>{SIDE}))|(?P<last>(?>{LENGTH})))"
    rf"(?P<suffix> (?:in )?{DIAMETER_WORD})?+(?: each)?(?: ?{TOLERANCE_SIGN}(?P<last_tolerance>{TOLERANCE}))?"
    rf"(?! (?:apart|from|pitch|spacing|bolt circle|pcd|{SIDE_ADJECTIVE})\b|{DIMENSION_SEPARATOR_PATTERN}\d)"
)
_HOLES = (
    rf"(?:{_QUANTITY}|(?P<size_bound>(?:than|over|above|under|below|least|most|up to) ))?"
    rf"{_ADJECTIVES}(?:{_LEADING_DIAMETER}{_ADJECTIVES})?(?:holes?|bores?)"
    r"(?! (?:spacing|pitch|distance|cent(?:re|er)s|depth|saws?|punch|cutter|plugs?|covers?|gauge)\b)"
)
_INNER_DIAMETER_WORD = rf"(?:id|i\.d\.|(?:inner|inside|internal) {DIAMETER_WORD})"


def extract_holes(text: PhraseText) -> None:
    """A filter describes one group of holes, so the most specific phrase is taken and the others are ignored."""
    phrases = [_read_phrase(match) for match in re.finditer(delimit_pattern(_HOLES), text.remainder)]
    if phrases and "hole_diameter" not in text.conditions:
        span, conditions = max(phrases, key=lambda phrase: ("hole_diameter" in phrase[1], len(phrase[1])))
        # A count without a diameter is of all the holes, and a counterbore is a hole of its own.
        is_subset = len(phrases) > 1 or "counterbored" in text.remainder[span]
        if is_subset and conditions.keys() == {"holes"}:
            conditions = {"min_holes": conditions["holes"]}
        if conditions:
            text.conditions |= conditions
            spans = [other for other, other_conditions in phrases if other_conditions]
            text.ignored_phrases += [text.remainder[other] for other in spans if other != span]
            for other in reversed(spans):
                text.remainder = text.remainder[: other.start] + HOLES_MARKER + text.remainder[other.stop :]
            return
    # In "od 20 id 8" each label precedes its number, and in "20 od 8 id" it follows.
    prefixed, suffixed = rf"{_INNER_DIAMETER_WORD}(?: of|:| ?=)? ?({SIDE})", rf"({SIDE}) ?{_INNER_DIAMETER_WORD}"
    is_label_first = re.search(rf"^\D*\b(?:od|id|{DIAMETER_WORD})", text.remainder)
    for pattern in (prefixed, suffixed) if is_label_first else (suffixed, prefixed):
        text.extract(pattern, _interpret_inner_diameter)


def _interpret_inner_diameter(match: re.Match[str]) -> Conditions:
    # Without a unit or an outer diameter, "id 4711" is an identifier.
    is_length = re.fullmatch(LENGTH, match[1]) or re.search(r"(?<![a-z])od(?![a-z])|dia", match.string)
    return {"hole_diameter": parse_length(match[1], "the inner diameter")} if is_length else {}


def _read_phrase(match: re.Match[str]) -> tuple[slice, Conditions]:
    """Return the span of a match of `_HOLES`, with the diameter that follows it, and its conditions."""
    span, groups = slice(*match.span()), match.groupdict()
    if match["size_bound"]:
        # There is no filter for a bound on the diameter.
        return span, {}
    trailing = re.compile(rf"(?:{_TRAILING_DIAMETER})(?![\w*]|[.,/]\d)").match(match.string, match.end())
    if trailing and not any(match.group("thread", "marked", "diameter")) and _is_hole_diameter(trailing):
        span = slice(match.start(), trailing.end())
        groups |= {name.removeprefix("last_"): value for name, value in trailing.groupdict().items()}
    conditions = _interpret_count(match) if match["count"] else {}
    if groups["thread"]:
        conditions |= {"hole_diameter": float(groups["thread"]), "hole_tolerance": _THREAD_TOLERANCE}
    elif diameter := groups["marked"] or groups["diameter"] or groups.get("last"):
        conditions["hole_diameter"] = parse_length(diameter, "the hole diameter")
        if groups["tolerance"]:
            conditions["hole_tolerance"] = parse_tolerance(groups["tolerance"], "the hole tolerance")
    return span, conditions


def _is_hole_diameter(trailing: re.Match[str]) -> bool:
    if not trailing["comma"]:
        return True
    return parse_length(trailing["last_marked"] or trailing["last"], "the diameter") <= _MAX_DETACHED_DIAMETER


def _interpret_count(match: re.Match[str]) -> Conditions:
    count = _parse_count(match["count"])
    if match["last_count"]:
        low, high = sorted([count, _parse_count(match["last_count"])])
        return {"min_holes": low, "max_holes": high}
    if any(match.group("at_least", "above", "or_more")):
        return {"min_holes": count + bool(match["above"])}
    if any(match.group("at_most", "below", "or_fewer")):
        return {"max_holes": max(count - bool(match["below"]), 0)}
    return {"holes": count}


def _parse_count(text: str) -> int:
    return COUNT_BY_WORD[text] if text in COUNT_BY_WORD else int(text)
