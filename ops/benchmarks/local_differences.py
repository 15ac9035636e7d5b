"""Compare generated parts that differ by one feature, and control pairs that do not differ. It needs no database."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from harness import report_result
from shapedex.duplicates.comparison.classification import classify_relation
from shapedex.duplicates.comparison.normalized_mesh import NormalizedMesh

# The module is imported directly, since duplicates.py in this directory shadows the package tests/duplicates.
sys.path.append(str(Path(__file__).parents[2] / "tests/duplicates"))
from part_pairs import VARIATIONS, generate_pairs


def report_false_positives(pair_count: int, seed: int, feature_size: float) -> None:
    false_positive_count = 0
    for pair in generate_pairs(pair_count, seed, feature_size):
        match = classify_relation(NormalizedMesh(pair.first), NormalizedMesh(pair.second))
        if match.relation != "different":
            false_positive_count += 1
            print(f"{match.relation} {match.deviation:.3%}: {pair.label}", flush=True)
    label = f"False positives among pairs that differ by {feature_size:.2%}"
    report_result(label, f"{false_positive_count} of {pair_count}")


def report_control_relations(pair_count: int, seed: int) -> None:
    counts_by_variation = {variation: Counter[str]() for variation in VARIATIONS}
    for pair in generate_pairs(pair_count, seed, features=(None,)):
        match = classify_relation(NormalizedMesh(pair.first), NormalizedMesh(pair.second))
        counts_by_variation[pair.variation][match.relation] += 1
    for variation, counts in counts_by_variation.items():
        if counts:
            summary = ", ".join(f"{count} {relation}" for relation, count in counts.most_common())
            report_result(f"Control pairs, {variation}", summary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1430, help="number of pairs that differ")
    parser.add_argument("--controls", type=int, default=130, help="number of pairs that are the same part")
    parser.add_argument(
        "--size", type=float, default=0.005, help="feature width or depth, as a fraction of the diagonal"
    )
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    report_false_positives(options.count, options.seed, options.size)
    report_control_relations(options.controls, options.seed)


if __name__ == "__main__":
    main()
