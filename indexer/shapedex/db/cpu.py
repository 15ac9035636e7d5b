"""Check that this CPU can run the embedded PostgreSQL, whose x86-64 build uses AVX2 without testing for it."""

import platform
from functools import cache

from shapedex.errors import UnavailableError

# Every CPU with AVX2 has the other features, but a hypervisor can mask them individually.
_REQUIRED_FEATURES = ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")


@cache
def check_cpu_features() -> None:
    """Raise `UnavailableError` on an x86-64 CPU that lacks a required instruction set extension."""
    if platform.machine() != "x86_64":
        return
    # This reads CPUID. Under emulation, /proc/cpuinfo describes the host.
    from llvmlite.binding import get_host_cpu_features  # type: ignore[import-untyped]

    features = get_host_cpu_features()
    if missing_features := [name.upper() for name in _REQUIRED_FEATURES if not features.get(name)]:
        raise UnavailableError(
            f"This CPU lacks {', '.join(missing_features)}, which the embedded database needs. "
            "Set SHAPEDEX_DATABASE_URL to a PostgreSQL server with pgvector. "
            "In a virtual machine, the CPU type `host` or `x86-64-v3` may also provide them."
        )
