"""The argument that every reader takes besides the file's bytes."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shapedex.io.formats.inventory import Inventory

# Returns the bytes of an external resource, given its path relative to the model's directory.
type ResourceReader = Callable[[str], bytes]


@dataclass(frozen=True)
class ParseContext:
    # Every reader adds its warnings to this. Those of single-pass formats also add extras and references.
    inventory: Inventory = field(default_factory=Inventory)
    # The only way for a reader to access another file. None for an upload, which has no directory.
    read_resource: ResourceReader | None = None
