"""Reset process-wide resources in a forked child, which must not use its parent's sockets, pipes or threads."""

import os
from collections.abc import Callable
from weakref import WeakKeyDictionary

_reset_functions: WeakKeyDictionary[object, Callable[..., None]] = WeakKeyDictionary()
# Finalizers would close the parent's connections, or join threads that the child does not have.
_inherited_objects: list[object] = []


def reset_after_fork[Owner](owner: Owner, reset: Callable[[Owner], None]) -> None:
    """Call `reset(owner)` in each forked child. The attribute values that it replaces are never finalized."""
    _reset_functions[owner] = reset


def _reset_owners() -> None:
    for owner, reset in list(_reset_functions.items()):
        _inherited_objects.append(dict(vars(owner)))
        reset(owner)


os.register_at_fork(after_in_child=_reset_owners)
