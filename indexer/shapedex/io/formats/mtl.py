"""Find the files that a Wavefront material library (MTL) references."""

import re

from shapedex.io.formats.inventory import Inventory, Reference
from shapedex.io.formats.text import decode_text

_FILE_STATEMENT = re.compile(
    r"(?im)^[ \t]*+(?:map_?\w+|\w+_map|bump|disp|decal|refl|norm(?:al)?|(?:k[ads]|tf)[ \t]+spectral)[ \t]+(\S.*)"
)
_NUMBER = r"[-+]?[\d.]++(?:e[-+]?\d+)?"
_LEADING_OPTIONS = re.compile(rf"(?i)(?:-(?:[ost]|mm)(?:\s+{_NUMBER}(?=\s)){{1,3}}\s+|-[a-z]+\s+\S+\s+)*")
_TRAILING_OPTIONS = re.compile(r"(?i)\s(?:#|-[a-z]+\s)")


def inspect_contents(data: bytes, inventory: Inventory) -> None:
    text = re.sub(r"\\[ \t]*\n", " ", decode_text(data))
    for arguments in _FILE_STATEMENT.findall(text):
        # A file name may itself contain spaces, `#` or `-`.
        name = _LEADING_OPTIONS.sub("", arguments.strip(), count=1)
        shortened = _TRAILING_OPTIONS.split(name)[0]
        spellings = name, shortened, arguments, shortened.split()[-1], shortened.split()[0]
        inventory.references.append(Reference(spellings))
