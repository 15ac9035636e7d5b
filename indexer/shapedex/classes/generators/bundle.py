"""The bundled generator scripts and concepts. A script's file stem is its class name, with `_` for a space."""

from pathlib import Path

_SCRIPT_DIRECTORY = Path(__file__).with_name("bundled")

# Class names with an unrelated second meaning, such as an edible nut or a washing machine.
AMBIGUOUS_NAMES = ("bolt", "bracket", "nut", "washer")


def list_bundled_names() -> list[str]:
    return sorted(path.stem.replace("_", " ") for path in _SCRIPT_DIRECTORY.glob("*.js"))


def read_bundled_script(name: str) -> str:
    return (_SCRIPT_DIRECTORY / f"{name.replace(' ', '_')}.js").read_text("utf-8")


# Bundled concepts. Each is trained on samples from these (low, high) ranges of its generator's parameters.
BUNDLED_CONCEPT_RANGES: dict[str, dict[str, tuple[float, float]]] = {
    "high chair": {"foot length": (1.35, 1.7)},
    "low chair": {"foot length": (0.35, 0.7)},
    "standing humanoid": {
        f"{side} {parameter}": bounds
        for side in ("left", "right")
        for parameter, bounds in {"thigh swing": (-15, 15), "thigh spread": (0, 15), "leg bend": (0, 25)}.items()
    },
}
