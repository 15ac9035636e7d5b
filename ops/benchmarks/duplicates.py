"""Recall of generated duplicates against two hash baselines, and the groups found among the original files."""

import hashlib
import shutil
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fast_simplification
import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from harness import EXPORT_FORMATS, Instance, create_instance, create_parser, list_psb_files, report_result

# A group in the output of `shapedex duplicates --json`.
type Group = dict[str, Any]

SUITES = ["psb", "parts", "printing", "large"]
EXPECTED_RELATIONS = {
    "re-exported": {"identical", "same"},
    "rotated": {"same"},
    "scaled": {"scaled"},
    # A symmetric shape is its own mirror image.
    "mirrored": {"mirrored", "same"},
    "decimated": {"near", "same"},
    "rounded": {"same"},
}
SCALE_FACTORS = [25.4, 1 / 25.4, 0.5, 1.1, 1000]
MAX_AREA_CHANGE = 0.1
MAX_SMALL_FILE_BYTES = 60_000
COARSE_PARAMETERS = ["cells.resolution=64", "cells.cut=4", "words.image_size=32"]

rng = np.random.default_rng(0)


@dataclass(frozen=True)
class GeneratedDuplicate:
    path: Path
    original_path: Path
    # A key of EXPECTED_RELATIONS.
    kind: str
    relative_area: float


def generate_duplicate(mesh: trimesh.Trimesh, kind: str) -> trimesh.Trimesh:
    """Return `mesh` with shuffled faces, modified as `kind`, a key of `EXPECTED_RELATIONS`, specifies."""
    vertices, faces = np.array(mesh.vertices), np.array(mesh.faces)
    if kind == "decimated":
        vertices, faces = fast_simplification.simplify(vertices, faces, 0.5)
    elif kind != "re-exported":
        factors = {"scaled": rng.choice(SCALE_FACTORS), "mirrored": [-1, 1, 1]}.get(kind, 1)
        vertices = (Rotation.random(rng=rng).apply(vertices) + rng.normal(size=3) * mesh.scale) * factors
    if kind == "rounded":
        # This imitates a text format with few decimals: the quantization step is 0.001% to 0.01% of the diagonal.
        vertices = vertices.round(4 - int(np.floor(np.log10(mesh.scale))))
    return trimesh.Trimesh(vertices, rng.permutation(faces), process=False)


def write_duplicates(original_paths: list[Path], count_per_kind: int, directory: Path) -> list[GeneratedDuplicate]:
    """Each of `original_paths` gets at most one duplicate."""
    directory.mkdir()
    kinds, duplicates = list(EXPECTED_RELATIONS), []
    for index, original_index in enumerate(rng.permutation(len(original_paths))[: count_per_kind * len(kinds)]):
        original_path, kind = original_paths[original_index], kinds[index // count_per_kind]
        original = trimesh.load_mesh(original_path)
        if len(original.faces):
            path = directory / f"{index}.{EXPORT_FORMATS[index % len(EXPORT_FORMATS)]}"
            mesh = generate_duplicate(original, kind)
            mesh.export(path)
            duplicates.append(GeneratedDuplicate(path, original_path, kind, mesh.area / original.area))
    return duplicates


def compute_hashes(path: Path) -> tuple[bytes, str]:
    return hashlib.sha256(path.read_bytes()).digest(), trimesh.load_mesh(path).identifier_hash


def report_recall(dataset_name: str, duplicates: list[GeneratedDuplicate], groups: list[Group]) -> None:
    groups_by_path = {Path(member["path"]): group for group in groups for member in group["members"]}
    relations_by_path = {Path(member["path"]): member["relation"] for group in groups for member in group["members"]}
    outcomes_by_kind: dict[str, list[list[bool]]] = {kind: [] for kind in EXPECTED_RELATIONS}
    for duplicate in duplicates:
        paths = duplicate.path, duplicate.original_path
        group, original_group = map(groups_by_path.get, paths)
        relations = set(map(relations_by_path.get, paths))
        # Some sizes of a bar are exactly proportional, so the group's first member can be a third file.
        is_expected = bool(relations & EXPECTED_RELATIONS[duplicate.kind]) or not relations & {"first", "near"}
        hash_matches = [first == second for first, second in zip(*map(compute_hashes, paths), strict=True)]
        outcome = [group is not None and group is original_group and is_expected, *hash_matches]
        outcomes_by_kind[duplicate.kind].append(outcome)
        if duplicate.kind == "decimated" and abs(duplicate.relative_area - 1) <= MAX_AREA_CHANGE:
            outcomes_by_kind.setdefault(f"decimated, area within {MAX_AREA_CHANGE:.0%}", []).append(outcome)
    for kind, outcomes in outcomes_by_kind.items():
        if outcomes:
            report_result(
                f"{dataset_name}, {len(outcomes)} {kind}: Shapedex, file hash, identifier_hash",
                " | ".join(f"{recall:.0%}" for recall in np.mean(outcomes, 0)),
            )


def report_original_matches(
    instance: Instance, dataset_name: str, duplicates: list[GeneratedDuplicate], groups: list[Group], sheet_path: Path
) -> None:
    """List the matches between different original files, which need manual review."""
    original_paths = {str(duplicate.path): duplicate.original_path for duplicate in duplicates}
    relation_counts, captions = Counter[str](), dict[int, str]()
    for group in groups:
        first, *other_members = group["members"]
        for member in other_members:
            first_path, member_path = (original_paths.get(row["path"], Path(row["path"])) for row in (first, member))
            if first_path == member_path:
                continue
            relation = member["relation"]
            relation_counts[relation] += 1
            if member["id"] != first["id"]:
                print(
                    f"{relation} {member['scale']:.4g} {member['deviation']:.3%}: "
                    f"{first_path.stem} and {member_path.stem}"
                )
                captions |= {first["id"]: first_path.stem[:24], member["id"]: f"{relation} {member_path.stem[:16]}"}
    report_result(f"{dataset_name}, matches between original files", dict(relation_counts))
    if captions:
        instance.write_contact_sheet(captions, sheet_path)


def evaluate_dataset(
    dataset_name: str, original_paths: list[Path], count_per_kind: int, output_directory: Path
) -> None:
    with create_instance() as instance:
        duplicates_directory = instance.directory / "duplicates"
        duplicates = write_duplicates(original_paths, count_per_kind, duplicates_directory)
        instance.run_command("ingest", *{path.parent for path in original_paths}, duplicates_directory)
        groups = instance.run_command("duplicates")["groups"]
        report_recall(dataset_name, duplicates, groups)
        sheet_path = output_directory / f"{dataset_name} original matches.png"
        report_original_matches(instance, dataset_name, duplicates, groups, sheet_path)


def report_printing_groups(models_directory: Path, output_directory: Path) -> None:
    """List the groups of distinct meshes among real printer parts, and count the STEP files in them."""
    with create_instance() as instance:
        instance.run_command("ingest", models_directory)
        captions, grouped_paths = dict[int, str](), set[Path]()
        for group in instance.run_command("duplicates")["groups"]:
            first, *other_members = group["members"]
            for member in other_members:
                if member["id"] == first["id"]:
                    continue
                first_path, member_path, relation = Path(first["path"]), Path(member["path"]), member["relation"]
                print(f"{relation} {member['deviation']:.3%}: {first_path.name} and {member_path.name}")
                captions |= {first["id"]: first_path.name[-30:], member["id"]: f"{relation} {member_path.name[-22:]}"}
                grouped_paths |= {first_path, member_path}
        step_paths = {path for path in models_directory.rglob("*") if path.suffix in (".stp", ".step")}
        report_result("Printing, STEP files in a group", f"{len(step_paths & grouped_paths)} of {len(step_paths)}")
        if captions:
            instance.write_contact_sheet(captions, output_directory / "Printing groups.png")


def measure_large_library(original_paths: list[Path], file_count: int) -> None:
    """Time `file_count` files: small models with random non-uniform scales, and a duplicate of every second one."""
    meshes = [trimesh.load_mesh(path) for path in original_paths if path.stat().st_size < MAX_SMALL_FILE_BYTES]
    kinds = [*(kind for kind in EXPECTED_RELATIONS if kind != "rounded"), "identical"]
    with create_instance() as instance:
        (models_directory := instance.directory / "models").mkdir()
        for index in range(round(file_count * 2 / 3)):
            mesh = meshes[index % len(meshes)].copy().apply_scale(rng.uniform(0.5, 2, 3))
            mesh.export(path := models_directory / f"{index}.stl")
            if index % 2:
                kind = rng.choice(kinds)
                duplicate_path = models_directory / f"{index} {kind}.stl"
                if kind == "identical":
                    shutil.copy(path, duplicate_path)
                else:
                    generate_duplicate(mesh, kind).export(duplicate_path)
        # Coarse descriptors shorten the ingest, which is not timed.
        instance.run_command("reindex", *(f"--set={parameter}" for parameter in COARSE_PARAMETERS))
        instance.run_command("ingest", models_directory)
        instance.run_command("sql", "UPDATE shapedex.duplicate SET representative_id = NULL")
        for label, command in (("Re-verifying every duplicate", "reindex"), ("`shapedex duplicates`", "duplicates")):
            start = time.perf_counter()
            output = instance.run_command(command)
            report_result(f"{file_count:,} files: {label}", f"{time.perf_counter() - start:.1f} s")
        report_result(f"{file_count:,} files: groups", output["group_count"])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("out", type=Path, help="output directory for the contact sheets")
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--planted", type=int, default=100, help="number of generated duplicates of each kind")
    parser.add_argument("--files", type=int, default=10_000, help="number of files in the large suite")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    data_directory = options.data.resolve()
    if "psb" in options.only:
        evaluate_dataset("PSB", list_psb_files(options), options.planted, options.out)
    if "parts" in options.only:
        evaluate_dataset("Parts", sorted(data_directory.glob("parts/*/*.stl")), options.planted, options.out)
    if "printing" in options.only:
        report_printing_groups(data_directory / "printing", options.out)
    if "large" in options.only:
        measure_large_library(list_psb_files(options), options.files)


if __name__ == "__main__":
    main()
