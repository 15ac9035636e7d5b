"""XYZ point clouds: a table with one point per row, and optional titles, point count and column names."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from shapedex.errors import ParseError
from shapedex.geometry.mesh import check_element_count
from shapedex.geometry.scene import NO_FACES, Part
from shapedex.io.formats.context import ParseContext
from shapedex.io.formats.inventory import POINTS, Inventory
from shapedex.io.formats.text import (
    PADDING_BYTES,
    decode_text,
    has_decimal_comma,
    is_missing_value,
    is_number,
    normalize_non_finite,
    parse_coordinates,
    quote_excerpt,
    split_cells,
)
from shapedex.io.formats.zero_fill import strip_trailing_nuls

# The layout is inferred from this many leading lines, within this many characters.
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 1000, 1 << 20
_MAX_LINE_LENGTH = 1 << 16
_MIN_NUMBERED_ROWS = 5
# Titles that may be a year. 2000 and 2048 are usual point counts.
_TITLE_YEARS = frozenset(range(1980, 2048)) - {2000}
_RENAME_ADVICE = "name the coordinate columns x, y and z"
# `#N/A` is a spreadsheet's missing value, and `#` after a delimiter may begin a colour or a label.
_COMMENT = re.compile(r"(?:#(?<![,;|\"]#)(?!n/a)|//).*")
_THREE_NUMBERS = re.compile(r"(?:\D*+\d[\d.]*+){3}")
_UNIT = re.compile(r"[(\[][^()\[\]]*+[)\]]")
_QUALIFIER = r"(?:pos(?:ition)?|[ck]oord(?:inate[sn]?|s)?|points?|pt|vertex|location|world|value|[mc]?m|in|ft)"
# A name between delimiters or whitespace. Some common names contain a space.
_COLUMN_NAME = re.compile(r'(?:point (?:id|no|number)\b|[xyz] coord)?[^\s,;|"]*+')
# Rows such as `1.5,2.5,3.5 255 0 0` and `1.5 2.5 3.5,`, whose commas are neither decimal nor the only delimiter.
_MIXED_DELIMITERS = re.compile(r"(?=.*\.)\s*+(?:(?:[-+.\de]++,){2}[-+.\de]++ +\d|(?:[-+.\de]++ +){2}[-+.\de]++,(?!\d))")
# For each axis, patterns of its column name in order of preference.
_AXIS_NAMES = [
    [
        axis,
        rf"(?:{_QUALIFIER}[\W_]*+)*+{axis}(?:[\W_]*+{_QUALIFIER})*+|points?[:_]{index}",
        synonyms,
        rf"p_?{axis}|{axis}_?\d",
    ]
    for index, (axis, synonyms) in enumerate(
        [
            ("x", r"e|east(?:ing)?|lon(?:g|gitude)?|rechtswert|ostwert"),
            ("y", r"n|north(?:ing)?|lat(?:itude)?|hochwert|nordwert"),
            ("z", r"h|height|el(?:ev|evation)?|alt(?:itude)?|depth|h(?:ö|oe)he"),
        ]
    )
]


def parse_geometry(data: bytes, context: ParseContext) -> Part:
    text = strip_trailing_nuls(decode_text(data).lower(), context.inventory)
    text = normalize_non_finite(text).rstrip(PADDING_BYTES.decode())
    if re.match(r"\s*+(?:ply|c?n?off)[ \t]*+\n", text):
        raise ParseError("it begins with the header of a PLY or OFF model")
    # Spreadsheets write an empty row as bare delimiters.
    lines = [line for line in _COMMENT.sub("", text).split("\n") if line.strip(' \t,;|"')]
    sample = [line for line in lines[:_SAMPLE_LINES] if len(line) < _MAX_LINE_LENGTH and _THREE_NUMBERS.match(line)]
    # A scan may begin with many missing pixels.
    sample = sample or [line for line in lines[:: len(lines) // _SAMPLE_LINES + 1] if _THREE_NUMBERS.match(line)]
    if not sample:
        raise ParseError("it holds no geometry: no line has three numbers")
    # Later rows are preferred, because a title may also contain numbers.
    sample = sample[len(sample) // 2 :]
    if all(map(_MIXED_DELIMITERS.match, sample)):
        text = text.replace(",", " ")
        lines, sample = ([line.replace(",", " ") for line in group] for group in (lines, sample))
    delimiter = _detect_delimiter(sample)
    typical_row = max((split_cells(line, delimiter) for line in sample), key=lambda row: sum(map(is_number, row)))
    numeric_columns = [index for index, cell in enumerate(typical_row) if is_number(cell)]
    if len(numeric_columns) < 3:
        raise ParseError(f"it is not a table of points: the line {quote_excerpt(sample[-1])} has no three coordinates")
    if delimiter == ",":
        _check_comma_delimiter(sample)

    start, end = _find_data_rows(lines, delimiter, numeric_columns[:3])
    if end - start > 1 and _is_index_header(lines[start], delimiter):
        # Among rows of integers, `0,1,2` may equally be a point.
        if lines[start].lstrip(" ")[0] != "0" or any("." in line for line in sample):
            start += 1
        else:
            message = f"its first row {quote_excerpt(lines[start])} was read as a point, but may be column names"
            context.inventory.add_warning("column_names", message)
    # Column names may be in a comment, as CloudCompare and NumPy write them.
    preamble = text[:_SAMPLE_CHARACTERS].split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    preamble_end = next((i for i, line in enumerate(preamble) if _COMMENT.sub("", line) == lines[start]), 0)
    columns = _find_named_columns(preamble[:preamble_end], delimiter, typical_row, context.inventory)
    if columns is None and re.fullmatch(r"[a-z]{1,2}", typical_row[0]):
        raise ParseError("it lists a molecule's atoms, not points")
    if columns is None and len(numeric_columns) > 3:
        _check_unknown_header(preamble[:preamble_end], delimiter, typical_row, context.inventory)

    titles, footers, lines = lines[:start], lines[end:], lines[start:end]
    if titles and text.count(titles[-1] + "\n") > 1:
        # Concatenated exports repeat their header.
        lines = [line for line in lines if line != titles[-1]]
    check_element_count(len(lines), "points")
    _check_omitted_lines(titles, footers, len(lines), context.inventory)
    if columns is None:
        is_numbered = len(numeric_columns) > 3 and _is_row_number(lines, delimiter, numeric_columns[0])
        columns = numeric_columns[is_numbered:][:3]
        if is_numbered:
            context.inventory.add_warning("point_numbers", "its unnamed first column was read as point numbers")
        elif _has_leading_integer_columns(sample, delimiter, numeric_columns):
            message = f"its first column was read as x, but holds only integers and may be an index; {_RENAME_ADVICE}"
            context.inventory.add_warning("ambiguous_columns", message)
    sample_cells = (cell for line in sample for cell in split_cells(line, delimiter) if is_number(cell))
    # Semicolons delimit cells in locales with decimal commas. Elsewhere, `5,123` may have a thousands separator.
    is_unambiguous = delimiter == ";" or has_decimal_comma(" ".join(sample_cells))
    return parse_coordinates(lines, None if is_unambiguous else context.inventory, columns, delimiter), NO_FACES


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    inventory.add_extra(POINTS)


def _detect_delimiter(lines: Sequence[str]) -> str | None:
    """The delimiter of the data rows that `lines` begins with, or None for whitespace."""
    line = re.sub(r'"[^"]*+"', "0", lines[0]).strip()
    for delimiter in ";|":
        if line.count(delimiter) >= 2:
            return delimiter
    # Tabs that only align columns, or are mixed with spaces, are ordinary whitespace.
    if line.count("\t") >= 2 and not re.search(r"\t *\t|,\t|\d +[-+.\d]", line) and all("\t" in row for row in lines):
        return "\t"
    # A decimal comma is the only comma in its number, and is followed by a digit.
    has_delimiting_commas = re.search(r",(?:\s|[^\s,]*+,)|\s,\s", line) and line.count(",") >= 2
    return "," if has_delimiting_commas else None


def _check_comma_delimiter(lines: Sequence[str]) -> None:
    """Raise `ParseError` if commas separate both the cells and the decimals of `lines`."""
    if all(re.fullmatch(r"[-+\d,]+", line) for line in lines):
        comma_counts = {line.rstrip(",").count(",") for line in lines}
        has_padded_cell = any(re.search(r",0\d|(?:^|,)-0,", line) for line in lines)
        if max(comma_counts) > 2 and (len(comma_counts) > 1 or has_padded_cell):
            raise ParseError(
                f"commas seem to separate both columns and decimals in {quote_excerpt(lines[0])}; "
                "export it with decimal points or semicolons"
            )


def _find_data_rows(lines: Sequence[str], delimiter: str | None, columns: Sequence[int]) -> tuple[int, int]:
    """The range of `lines` between any titles and footers. Data rows have numbers or missing values in `columns`."""

    def is_data_row(line: str) -> bool:
        cells = split_cells(line, delimiter)
        if len(cells) <= columns[-1]:
            return False
        values = [cells[index] for index in columns if not is_missing_value(cells[index])]
        # A spreadsheet pads a title or a point count with empty cells.
        return all(map(is_number, values)) and (len(values) > 1 or all(cells[index] for index in columns))

    start = next(index for index, line in enumerate(lines) if is_data_row(line))
    end = len(lines)
    # A last row that begins with a number is kept even if it is incomplete, so that truncation is reported.
    while not is_data_row(lines[end - 1]) and re.match(r'[\s"]*+[a-z=*]', lines[end - 1]):
        end -= 1
    return start, end


def _check_omitted_lines(titles: Sequence[str], footers: Sequence[str], row_count: int, inventory: Inventory) -> None:
    """Compare a point count among `titles` with `row_count`, and report omitted lines that might be points."""
    omitted_lines = list(footers)
    for title in titles:
        if count_match := re.fullmatch(r'[\s"]*+(\d{1,18})[\s,;|"]*+', title):
            if (declared_count := int(count_match[1])) > row_count:
                counts = f"{declared_count:,} points declared, {row_count:,} found"
                if declared_count not in _TITLE_YEARS:
                    raise ParseError(f"it is truncated: {counts}; if {declared_count} is a title, remove that line")
                message = f"its title {declared_count} was read as a year; if it is a count, it is truncated: {counts}"
                inventory.add_warning("ambiguous_count", message)
        elif sum(map(is_number, re.split(r'[\s,;|"]+', title))) > 1:
            omitted_lines.append(title)
    if omitted_lines:
        message = f"lines that are not points were omitted: {len(omitted_lines):,}, such as "
        inventory.add_warning("omitted_lines", message + quote_excerpt(omitted_lines[0]))


def _find_named_columns(
    preamble: Sequence[str], delimiter: str | None, row: Sequence[str], inventory: Inventory
) -> list[int] | None:
    """The indices of x, y and z in `row` according to the last line of `preamble` that names them, if any does."""
    for line in reversed(preamble):
        mismatch = None
        for names in _split_header(line, delimiter):
            x, y, z = (_find_column(names, patterns) for patterns in _AXIS_NAMES)
            if x is None or y is None:
                continue
            columns = [x, y, max(x, y) + 1 if z is None else z]
            if _count_cells(names) == _count_cells(row) or len(names) == len(row):
                if max(columns) >= len(names):
                    raise ParseError(f"its header {quote_excerpt(line)} names no z column")
                candidate_count = sum(bool(name) and is_number(cell) for name, cell in zip(names, row, strict=False))
                if z is None and candidate_count > 3:
                    raise ParseError(f"its header {quote_excerpt(line)} names no z column; {_RENAME_ADVICE}")
                return columns
            is_split_at_decimals = delimiter == "," and len(row) == 2 * len(names) and "." not in "".join(row)
            # The rows alone give the same columns if the axes come first, or are the only numbers.
            is_default = columns == sorted(columns) and (x == 0 or sum(map(is_number, row)) == 3)
            if is_split_at_decimals or (z is not None and not is_default):
                mismatch = f"its header {quote_excerpt(line)} names {len(names)} columns, but its rows have {len(row)}"
        if mismatch:
            if not _COMMENT.match(line.lstrip()):
                raise ParseError(mismatch)
            # A comment may be prose.
            inventory.add_warning("column_names", f"{mismatch}, so the names were ignored")
    return None


def _split_header(line: str, delimiter: str | None) -> tuple[list[str], list[str]]:
    """The column names in `line` without units: split at `delimiter`, and split at any delimiter."""
    header = re.sub(r"^\s*+[#/%]*+ *+(?:(?:columns|fields|format):? +)?", "", _UNIT.sub("", line))
    return split_cells(header, delimiter), list(filter(None, _COLUMN_NAME.findall(header)))


def _check_unknown_header(
    preamble: Sequence[str], delimiter: str | None, row: Sequence[str], inventory: Inventory
) -> None:
    """Raise `ParseError` if a line of `preamble` has a name for each cell of `row`, but identifies no axes."""
    for line in preamble:
        for names in _split_header(line, delimiter):
            if _count_cells(names) == _count_cells(row) and not any(map(is_number, names)):
                message = f"its header {quote_excerpt(line)} does not identify the coordinates among {len(row)} columns"
                if not _COMMENT.match(line.lstrip()):
                    raise ParseError(f"{message}; {_RENAME_ADVICE}, or remove that line if it is a title")
                # A comment may be prose.
                inventory.add_warning("column_names", f"{message}, so the names were ignored")


def _is_index_header(line: str, delimiter: str | None) -> bool:
    """Whether `line` is pandas' default header `0,1,2`, with or without an empty cell above the row index."""
    cells = split_cells(line, delimiter)
    names = cells if cells[0] else cells[1:]
    return len(names) >= 3 and names == [str(index) for index in range(len(names))]


def _count_cells(cells: Sequence[str]) -> int:
    """The number of `cells`, without trailing empty ones."""
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _find_column(names: Sequence[str], patterns: Sequence[str]) -> int | None:
    matches = (index for pattern in patterns for index, name in enumerate(names) if re.fullmatch(pattern, name))
    return next(matches, None)


def _has_leading_integer_columns(lines: Sequence[str], delimiter: str | None, columns: Sequence[int]) -> bool:
    """Whether `columns` begins with one or two columns of integers, followed by three that have other numbers."""
    rows = [row for line in lines if len(row := split_cells(line, delimiter)) > columns[-1]]
    is_integer = [all(row[column].isdecimal() for row in rows) for column in columns]
    return is_integer[:4] == [True, False, False, False] or is_integer[:5] == [True, True, False, False, False]


def _is_row_number(lines: Sequence[str], delimiter: str | None, column: int) -> bool:
    """Whether `column` holds strictly increasing integers, which a coordinate of a surface does not."""
    cells = ("".join(split_cells(line, delimiter)[column : column + 1]) for line in lines)
    numbers = map(_parse_row_number, cells)
    return len(lines) >= _MIN_NUMBERED_ROWS and all(0 <= previous < number for previous, number in pairwise(numbers))


def _parse_row_number(cell: str) -> int:
    """The integer in `cell`, which may be formatted as a float, or -1 if it has none."""
    if re.fullmatch(r"\d{1,18}", cell):
        return int(cell)
    with suppress(ValueError):
        if (value := float(cell.replace(",", "."))).is_integer():
            return int(value)
    return -1
