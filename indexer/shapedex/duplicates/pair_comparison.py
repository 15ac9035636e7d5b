"""Compare two meshes in physical units, and explain the result."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from typing import get_args

from shapedex.duplicates.comparison.classification import align_and_classify
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh
from shapedex.duplicates.differences.revision import Difference, Revision, analyze_revision, build_unchanged_revision
from shapedex.duplicates.differences.surface import IDENTITY
from shapedex.duplicates.relations import SCALE_TOLERANCE, ComparisonFormat, Match, describe_unit_ratio
from shapedex.errors import InvalidRequestError
from shapedex.geometry.mesh import Mesh
from shapedex.geometry.surface import build_proxy_surface
from shapedex.units import get_millimetres_per_unit

_EXPLANATIONS = {
    "identical": "The files have the same bytes.",
    "same": "They have the same surface and size, whatever their position or tessellation.",
    "scaled": "They have the same surface, at another size.",
    "mirrored": "One is the other's mirror image, and no rotation maps it onto the other.",
    "near": "One is a decimated, repaired or rounded version of the other. Review both before you delete either.",
    "different": "They are not copies: even at their best alignment the surfaces differ.",
}
# Two revisions whose coordinates differ in size by less than this factor are assumed to have the same unit.
_MAX_REVISION_SIZE_RATIO = 2
# Shapes with less unchanged surface and a greater mean deviation may be unrelated.
_MIN_REVISION_FRACTION, _MAX_REVISION_DEVIATION = 0.35, 0.01
_TRANSFORM_DECIMALS = 12


@dataclass(frozen=True)
class Comparison:
    # The `Relation` of the second mesh to the first, or "different".
    relation: str
    scale: float
    mirrored: bool
    # The maximum and mean distance between the aligned surfaces, as fractions of the diameter.
    deviation: float
    mean_deviation: float
    note: str | None
    triangles: list[int]
    explanation: str
    # The 4 × 4 matrix, as rows, that maps the second mesh's millimetre coordinates onto the first's.
    transform: list[list[float]]
    # The largest differences that remain after `transform`, in descending order, and the number of all of them.
    differences: list[Difference]
    difference_count: int
    # The fraction of the two surfaces' area that is part of no difference.
    unchanged_fraction: float


@dataclass(frozen=True)
class RenderedComparison:
    comparison: Comparison
    # The contents of the picture or coloured mesh in each requested format.
    files: dict[ComparisonFormat, bytes]


def render_comparison(
    first: Mesh,
    second: Mesh,
    same_bytes: bool = False,
    units: Sequence[str | None] = (None, None),
    formats: Sequence[ComparisonFormat] = (),
) -> RenderedComparison:
    """Align `second` with `first`, classify their relation, and list their differences.

    `same_bytes` is whether their files are byte-identical. `units` has the unit of each mesh's coordinates: a key of
    `MILLIMETRES_PER_UNIT`, or None if it is unknown. The differences are shown in a file of each of `formats`.
    """
    if not set(formats) <= set(choices := get_args(ComparisonFormat.__value__)):
        raise InvalidRequestError(f"formats must be a list of {', '.join(choices)}, not {formats!r}.")
    match, revision = _analyze_meshes(first, second, same_bytes, units)
    relation = "identical" if same_bytes else match.relation
    comparison = Comparison(
        relation=relation,
        scale=match.scale,
        mirrored=match.mirrored,
        deviation=match.deviation,
        mean_deviation=match.mean_deviation,
        note=describe_unit_ratio(match.scale),
        triangles=[len(first.faces), len(second.faces)],
        explanation=_explain_relation(relation, revision, match.mean_deviation),
        transform=(revision.transform.to_matrix().round(_TRANSFORM_DECIMALS) + 0.0).tolist(),
        differences=revision.differences,
        difference_count=revision.difference_count,
        unchanged_fraction=revision.unchanged_fraction,
    )
    revision = replace(revision, mesh=replace(revision.mesh, up_axis=first.up_axis))
    return RenderedComparison(comparison, {name: _render_file(revision, name) for name in formats})


def _analyze_meshes(first: Mesh, second: Mesh, same_bytes: bool, units: Sequence[str | None]) -> tuple[Match, Revision]:
    if same_bytes or first.digest() == second.digest():
        scale = _convert_scale(1.0, units)
        surface = first if len(first.faces) else build_proxy_surface(first)
        revision = build_unchanged_revision(surface, _get_unit_lengths(units, 1)[0], replace(IDENTITY, scale=1 / scale))
        return Match("exact", scale, mirrored=False, deviation=0.0, mean_deviation=0.0), revision
    if not (len(first.faces) and len(second.faces)):
        raise InvalidRequestError(
            f"A point cloud has no surface to measure (the triangle counts are {len(first.faces)} and "
            f"{len(second.faces)}), and the two shapes are not equal point for point."
        )
    first_shape, second_shape = (NormalizedMesh(mesh).drop_degenerate_triangles() for mesh in (first, second))
    match, transform = align_and_classify(first_shape, second_shape, exhaustive=True)
    assert transform is not None
    is_revision = match.match_type == "different"
    unit_lengths = _get_unit_lengths(units, match.scale, _MAX_REVISION_SIZE_RATIO if is_revision else 1)
    match = replace(match, scale=_convert_scale(match.scale, units))
    revision = analyze_revision(first_shape, second_shape, unit_lengths, match, transform)
    # A decimation displaces the surface too, but it changes no diameter.
    if is_revision or revision.has_changed_diameter or (revision.differences and match.match_type == "exact"):
        # A least-squares fit would report a longer screw as a scaled one.
        scale = 1 / revision.transform.scale if abs(revision.transform.scale - 1) > SCALE_TOLERANCE else 1.0
        match = replace(match, match_type="different", scale=float(scale), mirrored=revision.transform.is_mirrored)
    return match, revision


def _explain_relation(relation: str, revision: Revision, mean_deviation: float) -> str:
    explanation, transform = _EXPLANATIONS[relation], revision.transform
    if relation == "different" and not revision.differences:
        explanation = "They are not proven copies, but no difference exceeds the error of their tessellations."
    if relation == "near" and transform.is_mirrored:
        explanation += " They are mirror images."
    if abs(transform.scale - 1) > SCALE_TOLERANCE:
        explanation += f" The second is {1 / transform.scale:.5g} times as large as the first."
        explanation += " The differences are those that remain at equal size." * bool(revision.differences)
    if relation != "different":
        return explanation
    if transform.is_mirrored:
        explanation += " The differences are those that remain after the second is mirrored."
    if any(difference.volume is None for difference in revision.differences):
        explanation += " A difference without a volume is not enclosed, and may be a defect of a mesh."
    if revision.unchanged_fraction < _MIN_REVISION_FRACTION and mean_deviation > _MAX_REVISION_DEVIATION:
        explanation += (
            f" Only {revision.unchanged_fraction:.0%} of their surface coincides, so they may be unrelated and the "
            "alignment arbitrary."
        )
    return explanation


def _render_file(revision: Revision, file_format: ComparisonFormat) -> bytes:
    # trimesh and Pillow are slow to import.
    if file_format != "png":
        from shapedex.duplicates.differences.coloured_mesh import export_coloured_mesh

        return export_coloured_mesh(revision, file_format)
    from shapedex.duplicates.differences.picture import render_picture

    return render_picture(revision, _format_caption(revision))


def _format_caption(revision: Revision) -> str:
    transform, count = revision.transform, revision.difference_count
    sentences = ["Mirrored."] * transform.is_mirrored
    if abs(transform.scale - 1) > SCALE_TOLERANCE:
        sentences.append(f"Scaled by {1 / transform.scale:.5g}.")
    qualifier = " other" * bool(sentences)
    if not count:
        return " ".join([*sentences, f"No{qualifier} differences."])
    sentences.append(f"{count:,}{qualifier} difference{'s' * (count > 1)};")
    sentences.append(f"{min(revision.unchanged_fraction, 0.999):.1%} of the surface is unchanged.")
    return " ".join([*sentences, "Pale colours are behind the surface."])


def _get_unit_lengths(
    units: Sequence[str | None], coordinate_scale: float, max_ratio: float = 1
) -> tuple[float, float]:
    """Return the length of each mesh's unit in millimetres.

    A unitless mesh has the other mesh's unit if `coordinate_scale` is within a factor of `max_ratio` of 1, and is
    otherwise in millimetres.
    """
    has_same_unit = max(coordinate_scale, 1 / coordinate_scale) <= max_ratio
    default_unit = (units[0] or units[1]) if has_same_unit else None
    return get_millimetres_per_unit(units[0] or default_unit), get_millimetres_per_unit(units[1] or default_unit)


def _convert_scale(coordinate_scale: float, units: Sequence[str | None]) -> float:
    """Convert a ratio of coordinates to a ratio of physical sizes."""
    first_factor, second_factor = _get_unit_lengths(units, coordinate_scale)
    scale = coordinate_scale * second_factor / first_factor
    return 1.0 if first_factor != second_factor and abs(scale - 1) < SCALE_TOLERANCE else scale
