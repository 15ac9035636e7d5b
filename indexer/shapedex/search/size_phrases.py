"""Extract the filters on size from phrases such as "40 x 40 x 20 mm", "Ø8 x 100", "3 mm thick" and "under 5 cm3"."""

import math
import re
from itertools import combinations

from shapedex.search.phrase_grammar import (
    BOUND,
    DIAMETER_WORD,
    HOLES_MARKER,
    LENGTH,
    MARKER,
    SIDE,
    SIDE_ADJECTIVE,
    TOLERANCE,
    TOLERANCE_SIGN,
    UNIT,
    Conditions,
    PhraseText,
    delimit_pattern,
    join_alternatives,
)
from shapedex.units import (
    CUBIC_MILLIMETRES_BY_UNIT_NAME,
    DIMENSION_SEPARATOR_PATTERN,
    NUMBER_PATTERN,
    parse_dimensions,
    parse_length,
    parse_tolerance,
    parse_volume,
)

_APPROXIMATE_TOLERANCE = 0.1
_VOLUME_TOLERANCE = 0.03
_EQUAL_SIDE_TOLERANCE = 0.02
# The last number of "tube 20x20x2" is a wall if it is at most this fraction of the others.
_MAX_WALL_FRACTION = 0.2
_VOLUME = rf"{NUMBER_PATTERN} ?{join_alternatives(CUBIC_MILLIMETRES_BY_UNIT_NAME)}"
_ABOUT_WORD = r"(?:about|around|roughly|approximately|approx\.?|circa|ca\.)"
_ABOUT = rf"(?P<about>{_ABOUT_WORD} |[~≈] ?)?"
_SIDE_NOUN = rf"(?:length|width|height|thickness|od|(?:(?:outer|outside|external) )?{DIAMETER_WORD})"
_SIDE_SUFFIX = rf"[ -]?(?:{SIDE_ADJECTIVE}|{_SIDE_NOUN})"
_LABELLED_SIDE = rf"(?:ø ?|[lwhd] ?=? ?)?{SIDE}(?:{_SIDE_SUFFIX}| ?\([lwhdt]\)|[lwhdt](?![a-wyz]){UNIT}?)?"
_FIT = r"(?P<fit>(?:(?:to|must|can|will) )?fit(?:s|ting)? (?:in|into|inside|within) (?:an? )?|within )"
_FEATURE = (
    r"(?:wall|slot|hole|bore|cut-?out|pocket|recess|window|opening|groove|keyway|boss|rib|tab|lip|gap|thread"
    r"|bolt circle|pcd|pitch|spacing|pattern|grid)(?:e?s)?"
)
# Around a length, these make it that of a feature, or of another object: "2 mm thick walls", "for a 25 mm pipe".
_FOREIGN_PREFIX = (
    rf"(?:\b(?:{_FEATURE}|inner|inside|internal|interior|head)(?: of| is| are|:)?"
    r"|(?<!looking )(?<!search )(?<!searching )\b(?:for|fits|holds?|holding)(?: an?| the)?) $"
)
_FOREIGN_SUFFIX = rf" (?:{_FEATURE}|inside|internal|apart)\b(?! (?:plate|bracket|mount|hook))"
_NOT_A_HOLDER = r"(?! (?:block|holder|housing|mount|bracket|plate|clamp|support|cover|cap))"
# The nominal length of a screw excludes its head, so it is not a side of its box.
_SCREW = rf"(?<!for )\b(?:m\d|(?:screw|bolt)s?\b(?! circle| hole| pattern){_NOT_A_HOLDER})"
_RING = rf"\b(?:bearing|washer|bush|bushing)s?\b{_NOT_A_HOLDER}"
_SECTION = rf"\b(?:tube|tubing|hollow section|shs|rhs|angle)s?\b{_NOT_A_HOLDER}"


def extract_box(text: PhraseText) -> None:
    """Extract three sides. This precedes the holes, whose count could otherwise be the last side."""
    text.extract(_build_product_pattern(3), _interpret_product)


def extract_sizes(text: PhraseText) -> None:
    """Extract every phrase on size but three sides. `extract_box` and `extract_holes` must have run."""
    is_screw = re.search(_SCREW, text.remainder)
    if not is_screw:
        text.extract(_build_product_pattern(2), _interpret_product)
    text.extract(
        rf"(?P<noun>volume (?:of )?)?(?:{BOUND}|{_ABOUT})(?P<volume>{_VOLUME})(?: in volume)?", _interpret_volume
    )
    longest = r"(?: long| in (?:length|size))"
    end = rf"{longest}?+(?!{_SIDE_SUFFIX}\b|{DIMENSION_SEPARATOR_PATTERN}\d)"
    text.extract(rf"(?:between|from) (?P<low>{SIDE}) (?:and|to) (?P<high>{LENGTH}){end}", _interpret_size_range)
    text.extract(rf"(?P<low>{SIDE})(?: to | ?[-–] ?)(?!\d+/)(?P<high>{LENGTH}){longest}", _interpret_size_range)
    text.extract(rf"{BOUND}(?P<size>{LENGTH}){end}", _interpret_size_bound)
    text.extract(
        rf"(?P<size>{LENGTH}){longest}? (?:(?P<at_least>or (?:more|larger|bigger|longer)|min(?:imum)?(?! \d))"
        r"|or (?:less|smaller|shorter)|max(?:imum)?(?! \d))",
        _interpret_size_bound,
    )
    text.extract(rf"{_ABOUT}(?P<side>{LENGTH})(?= cube\b)", _interpret_cube)
    if not is_screw:
        _extract_named_sides(text)
        text.extract(rf"(?:{_ABOUT_WORD} |[~≈] ?)(?P<size>{LENGTH}){end}", _interpret_approximate_size)
    if "dimensions" in text.conditions:
        pattern = rf"(?:{TOLERANCE_SIGN}|within )({TOLERANCE})|{MARKER},? \(?{_ABOUT_WORD}\)?$"
        if match := re.search(pattern, text.remainder):
            text.conditions["tolerance"] = parse_tolerance(match[1] or f"{_APPROXIMATE_TOLERANCE:.0%}", "tolerance")
            text.remainder = text.remainder.replace(match[0], MARKER)


def _build_product_pattern(side_count: int) -> str:
    sides = DIMENSION_SEPARATOR_PATTERN.join([_LABELLED_SIDE] * side_count)
    # The lookarounds keep a match from being part of a longer product.
    return rf"(?<!\d x )(?:{BOUND}|{_FIT})?{_ABOUT}(?P<sides>{sides})(?! x \d)"


def _is_foreign(match: re.Match[str]) -> bool:
    """Whether the lengths of `match` describe something other than the whole part."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    is_after_holes = before.endswith(f"{HOLES_MARKER} ") and re.search(r"deep|(?:larg|bigg|small)er than", match[0])
    return bool(is_after_holes or re.search(_FOREIGN_PREFIX, before[-40:]) or re.match(_FOREIGN_SUFFIX, after))


def _parse_sides(texts: list[str]) -> list[float]:
    """Return the lengths in labelled `texts`, in order. A side without a unit takes the last unit that is stated."""
    pairs = [re.findall(rf"({NUMBER_PATTERN})(?:[lwhdt](?= ))?({UNIT}?)", text)[0] for text in texts]
    default_unit = next((unit for _, unit in reversed(pairs) if unit), "")
    return [parse_dimensions(number + (unit or default_unit), "the dimensions")[0] for number, unit in pairs]


def _interpret_product(match: re.Match[str]) -> Conditions:
    texts = re.split(DIMENSION_SEPARATOR_PATTERN, match["sides"])
    # Bare numbers can count studs, cells or pixels: "2x4 brick", "3x3x3 puzzle", "1920x1080".
    if all(re.fullmatch(NUMBER_PATTERN, text) for text in texts):
        has_third_side = re.search(rf"{LENGTH}{_SIDE_SUFFIX}", match.string)
        if all(len(text) == 1 for text in texts) or (len(texts) == 2 and not has_third_side):
            return {}
    # A hole does not have three sides, so those of "no holes 40x40x20" are the part's.
    is_box_after_holes = len(texts) == 3 and re.search(r"\bholes? $", match.string[: match.start()])
    if _is_foreign(match) and not is_box_after_holes:
        return {}
    sides = _parse_sides(texts)
    if prefix := "max" if match["fit"] else _get_bound_prefix(match):
        return {f"{prefix}_size": max(sides)}
    # The box of a ring has two equal sides. Three different ones are its two diameters and its width.
    is_box = any(math.isclose(*pair, rel_tol=_EQUAL_SIDE_TOLERANCE) for pair in combinations(sides, 2))
    if len(sides) == 3 and not is_box and re.search(_RING, match.string):
        inner, outer = sorted(sides[:2])
        return _build_dimensions([outer, outer, sides[2]], bool(match["about"])) | {"hole_diameter": inner}
    if len(sides) == 3 and sides[2] <= _MAX_WALL_FRACTION * min(sides[:2]) and re.search(_SECTION, match.string):
        sides.pop()
    return _build_dimensions(sides, bool(match["about"]))


def _interpret_cube(match: re.Match[str]) -> Conditions:
    return {} if _is_foreign(match) else _build_dimensions(_parse_sides([match["side"]] * 3), bool(match["about"]))


def _build_dimensions(sides: list[float], is_approximate: bool) -> Conditions:
    tolerance = {"tolerance": f"{_APPROXIMATE_TOLERANCE:.0%}"} if is_approximate else {}
    return {"dimensions": sorted(sides, reverse=True)} | tolerance


def _extract_named_sides(text: PhraseText) -> None:
    """Add sides such as "40 mm long" and "thickness 3" to the dimensions, up to three in all."""
    prefixed = rf"(?:{_SIDE_NOUN}(?: of|:| ?=)? ?|ø ?){SIDE}"
    # In "length 100 width 50", the label after a number belongs to the next one.
    suffixed = rf"{SIDE}(?:[ -]?{SIDE_ADJECTIVE}|[ -]?{_SIDE_NOUN}(?!(?: of|:| ?=) ?\d))"
    pattern = rf"(?P<bound>{BOUND}|\d (?:and|to) |\d-)?{_ABOUT}(?P<side>{prefixed}|{suffixed})"
    known_sides = text.conditions.get("dimensions", [])
    matches = re.finditer(delimit_pattern(pattern), text.remainder)
    sides = [match for match in matches if not match["bound"] and not _is_foreign(match)][: 3 - len(known_sides)]
    # One bare number is too little evidence, as in "2 wide shelf".
    if not sides or (len(sides) + len(known_sides) == 1 and not re.search(rf"{LENGTH}|ø|dia|od", sides[0]["side"])):
        return
    lengths = _parse_sides([match["side"] for match in sides])
    text.conditions |= _build_dimensions(known_sides + lengths, any(match["about"] for match in sides))
    for match in reversed(sides):
        text.remainder = text.remainder[: match.start()] + MARKER + text.remainder[match.end() :]


def _interpret_volume(match: re.Match[str]) -> Conditions:
    # The "500 ml" of a bottle is its capacity, and not the volume of its material.
    if not match["noun"] and not match["volume"].endswith("3"):
        return {}
    volume = parse_volume(match["volume"], "the volume")
    if bound := _get_bound_prefix(match):
        return {f"{bound}_volume": volume}
    margin = volume * (_APPROXIMATE_TOLERANCE if match["about"] else _VOLUME_TOLERANCE)
    return {"min_volume": volume - margin, "max_volume": volume + margin}


def _interpret_size_range(match: re.Match[str]) -> Conditions:
    if _is_foreign(match):
        return {}
    low, high = sorted(_parse_sides([match["low"], match["high"]]))
    return {"min_size": low, "max_size": high}


def _interpret_size_bound(match: re.Match[str]) -> Conditions:
    if _is_foreign(match):
        return {}
    return {f"{_get_bound_prefix(match) or 'max'}_size": parse_length(match["size"], "the size")}


def _interpret_approximate_size(match: re.Match[str]) -> Conditions:
    if _is_foreign(match):
        return {}
    size = parse_length(match["size"], "the size")
    margin = size * _APPROXIMATE_TOLERANCE
    return {"min_size": size - margin, "max_size": size + margin}


def _get_bound_prefix(match: re.Match[str]) -> str | None:
    groups = match.groupdict()
    if groups.get("at_least") or groups.get("above"):
        return "min"
    return "max" if groups.get("at_most") or groups.get("below") else None
