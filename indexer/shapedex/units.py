"""Convert units, and parse lengths, volumes and tolerances as people write them: 38mm, 1 1/2 in or 40 x 40 x 20."""

import math
import re
import unicodedata
from collections.abc import Iterable
from numbers import Real

from shapedex.constants import MILLIMETRES_PER_UNIT
from shapedex.errors import InvalidRequestError

MILLIMETRES_BY_UNIT_NAME = {
    name: millimetres
    for millimetres, names in {
        1e-3: "um μm micron microns",
        MILLIMETRES_PER_UNIT["mm"]: "mm millimetre millimetres millimeter millimeters",
        MILLIMETRES_PER_UNIT["cm"]: "cm centimetre centimetres centimeter centimeters",
        MILLIMETRES_PER_UNIT["m"]: "m metre metres meter meters",
        MILLIMETRES_PER_UNIT["in"]: "in inch inches \" '' ′′ ”",
        12 * MILLIMETRES_PER_UNIT["in"]: "ft foot feet",
    }.items()
    for name in names.split()
}
CUBIC_MILLIMETRES_BY_UNIT_NAME = {
    f"{name}{exponent}": MILLIMETRES_BY_UNIT_NAME[name] ** 3
    for name in ("mm", "cm", "m", "in", "ft")
    for exponent in ("3", "^3")
} | {"cc": 1e3, "ml": 1e3, "l": 1e6, "litre": 1e6, "litres": 1e6, "liter": 1e6, "liters": 1e6}

# A fraction, possibly mixed, or a decimal with a point or a comma. These patterns match normalised text.
NUMBER_PATTERN = r"(?:(?:\d+[ -])?\d+/\d+|(?:\d+(?:[.,]\d+)*|\.\d+)(?:e[-+]?\d{1,3})?)"
DIMENSION_SEPARATOR_PATTERN = r" ?(?:[x×*]|by) ?"
_MAX_DIMENSION_COUNT = 3


def check_unit(unit: str | None) -> None:
    if unit is not None and unit not in MILLIMETRES_PER_UNIT:
        raise InvalidRequestError(f"unit ({unit!r}) must be one of {', '.join(MILLIMETRES_PER_UNIT)}.")


def get_millimetres_per_unit(unit: str | None) -> float:
    """`unit` is a key of `MILLIMETRES_PER_UNIT`. An unknown unit, None, is taken to be millimetres."""
    return MILLIMETRES_PER_UNIT[unit or "mm"]


def format_dimensions(dimensions: Iterable[float]) -> str:
    """Return text such as "1234.5 x 40 x 0.125 mm"."""
    return f"{' x '.join(map(format_quantity, dimensions))} mm"


def format_quantity(value: float) -> str:
    """Round to two decimals, or to three significant digits if that is finer. This hides errors of float32."""
    return f"{round(value, 2):.15g}" if abs(value) >= 1 else f"{round(value, 9):.3g}"


def normalize_quantities(text: str) -> str:
    """Fold case, spacing and compatibility characters: "1½ IN" becomes "1 1/2 in", and "cm³" becomes "cm3"."""
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    return " ".join(unicodedata.normalize("NFKC", text).replace("⁄", "/").lower().split())


def parse_length(value: object, name: str) -> float:
    """Return `value` in millimetres, which is also the default unit. `name` is the parameter's, for errors."""
    return _parse_quantity(value, name, MILLIMETRES_BY_UNIT_NAME, "a length such as 38, 38mm or 1.5in")


def parse_positive_length(value: object, name: str) -> float:
    if (length := parse_length(value, name)) <= 0:
        raise InvalidRequestError(f"{name} must be positive, not {value!r:.100}.")
    return length


def parse_volume(value: object, name: str) -> float:
    """Return `value` in cubic millimetres, which is also the default unit."""
    return _parse_quantity(value, name, CUBIC_MILLIMETRES_BY_UNIT_NAME, "a volume such as 1200, 1.2cm3 or 5ml")


def parse_dimensions(value: object, name: str) -> tuple[float, ...]:
    """Return up to three lengths, longest first. In text, a side without a unit has that of the last side."""
    if isinstance(value, str):
        texts = re.split(DIMENSION_SEPARATOR_PATTERN, normalize_quantities(value))
        last_unit = re.sub(rf"^{NUMBER_PATTERN}", "", texts[-1])
        sides: list[object] = [text + last_unit if re.fullmatch(NUMBER_PATTERN, text) else text for text in texts]
    else:
        sides = list(value) if isinstance(value, Iterable) else [value]
    if not 1 <= len(sides) <= _MAX_DIMENSION_COUNT or "" in sides:
        raise InvalidRequestError(f"{name} must be from 1 to 3 lengths, such as 40x40x20, not {value!r:.100}.")
    return tuple(sorted((parse_positive_length(side, f"Each side of {name}") for side in sides), reverse=True))


def parse_tolerance(value: object, name: str) -> float | str:
    """Return a length in millimetres, or a percentage such as "5%"."""
    text = normalize_quantities(value).lstrip("±") if isinstance(value, str) else value
    is_percentage = isinstance(text, str) and text.endswith("%")
    units = MILLIMETRES_BY_UNIT_NAME | {"%": 1}
    if (amount := _parse_quantity(text, name, units, "a percentage or a length, such as 5% or 0.5mm")) < 0:
        raise InvalidRequestError(f"{name} must not be negative, not {value!r:.100}.")
    return f"{amount:f}".rstrip("0").rstrip(".") + "%" if is_percentage else amount


def _parse_quantity(value: object, name: str, factors_by_unit: dict[str, float], expected: str) -> float:
    quantity = math.nan
    if isinstance(value, Real) and not isinstance(value, bool):
        quantity = float(value)
    elif isinstance(value, str) and (
        match := re.fullmatch(rf"([-+]?)({NUMBER_PATTERN})\.?[ -]?(.*)", normalize_quantities(value))
    ):
        sign, number, unit = match.groups()
        factor = factors_by_unit.get(unit, math.nan) if unit else 1
        quantity = (-1 if sign == "-" else 1) * _parse_number(number, name) * factor
    if not math.isfinite(quantity):
        raise InvalidRequestError(f"{name} must be {expected}, not {value!r:.100}.")
    # Conversion leaves artefacts such as 38.099999999999994.
    return float(f"{quantity:.12g}")


def _parse_number(text: str, name: str) -> float:
    """Return NaN for a number that is malformed or undefined."""
    if "/" in text:
        *whole, numerator, denominator = map(float, re.split("[ /-]", text))
        return sum(whole) + numerator / (denominator or math.nan)
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise InvalidRequestError(
            f"{name} ({text}) is ambiguous. Write {text.replace(',', '')} or {text.replace(',', '.')}."
        )
    is_grouped = re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+|\d{1,3}(,\d{3}){2,}", text)
    text = text.replace(",", "" if is_grouped else ".")
    return float(text) if text.count(".") <= 1 else math.nan
