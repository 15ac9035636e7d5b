"""Error rates of concept classifiers, by the protocol of Aboubacar, Barra and Loosli 2014. It needs no data set."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from harness import report_result
from shapedex import Generator
from shapedex.classes.generators.bundle import BUNDLED_CONCEPT_RANGES, read_bundled_script
from shapedex.classes.learning.classifier import fit_classifier
from shapedex.classes.learning.relevance import propose_points
from shapedex.constants import CLASSIFIER_KINDS, DEFAULT_PROPOSALS

TRAINING_SIZES = (1, 2, 3, 5, 10, 20, 50)
SAMPLE_COUNT = 100
# Negatives are rejection-sampled from this many points.
NEGATIVE_CANDIDATE_COUNT = 256
ROUND_COUNT = 4
PICK_COUNT = 5
SIMULATION_COUNT = 50


@dataclass(frozen=True)
class Concept:
    """A bundled concept. Points are `(n, p)` parameter vectors of its noun's generator."""

    noun: Generator
    # The noun's generator, restricted to the concept's parameter ranges.
    rule: Generator

    @classmethod
    def load(cls, name: str) -> Concept:
        noun = Generator.load(read_bundled_script(name.split()[-1]), name)
        return cls(noun, noun.restrict_domain(BUNDLED_CONCEPT_RANGES[name]))

    def compute_rule_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the L1 distance in the unit cube from each of `points` to the rule's ranges: 0 for a positive."""
        clipped_points = np.clip(points, self.rule.lower_bounds, self.rule.upper_bounds)
        return np.abs(self.noun.map_to_unit_cube(points) - self.noun.map_to_unit_cube(clipped_points)).sum(axis=1)

    def sample_positives(self, rng: np.random.Generator) -> np.ndarray:
        return self.rule.sample_parameters(SAMPLE_COUNT, int(rng.integers(2**32)))

    def sample_negatives(self, rng: np.random.Generator) -> np.ndarray:
        points = self.noun.sample_parameters(NEGATIVE_CANDIDATE_COUNT, int(rng.integers(2**32)))
        return points[self.compute_rule_distances(points) > 0][:SAMPLE_COUNT]


@dataclass(frozen=True)
class Dataset:
    training_positives: np.ndarray
    test_positives: np.ndarray
    # The paper's negatives: the other concepts' test sets, and humanoids that are not standing.
    paper_negatives: list[np.ndarray]
    # Shapes of the same noun that are outside the concept.
    noun_negatives: np.ndarray


def sample_datasets(concepts: dict[str, Concept], rng: np.random.Generator) -> dict[str, Dataset]:
    training = {name: concept.sample_positives(rng) for name, concept in concepts.items()}
    test = {name: concept.sample_positives(rng) for name, concept in concepts.items()}
    negatives = {name: concept.sample_negatives(rng) for name, concept in concepts.items()}
    datasets = {}
    for name in concepts:
        other_positives = [points for other_name, points in test.items() if other_name != name]
        paper_negatives = [*other_positives, negatives["standing humanoid"]]
        datasets[name] = Dataset(training[name], test[name], paper_negatives, negatives[name])
    return datasets


def compute_error_percentages(concept: Concept, dataset: Dataset, kind: str, training_size: int) -> np.ndarray:
    """Return the error on the paper's test set, and the balanced error within the noun.

    Both are means over disjoint training sets of `training_size` examples. `kind` is one of `CLASSIFIER_KINDS`.
    """
    set_count, errors = SAMPLE_COUNT // training_size, []
    for picks in np.split(dataset.training_positives[: set_count * training_size], set_count):
        classifier = fit_classifier(picks, concept.noun.lower_bounds, concept.noun.upper_bounds, kind)
        false_negative_rate = np.mean(classifier.compute_decision_values(dataset.test_positives) < 0)
        *paper_false_positive_rates, noun_false_positive_rate = (
            np.mean(classifier.compute_decision_values(points) >= 0)
            for points in [*dataset.paper_negatives, dataset.noun_negatives]
        )
        paper_error = np.mean([false_negative_rate, *paper_false_positive_rates])
        errors.append([paper_error, (false_negative_rate + noun_false_positive_rate) / 2])
    return 100 * np.mean(errors, axis=0)


def simulate_feedback(concept: Concept, rng: np.random.Generator) -> list[int]:
    """Return the number of positive proposals in each round, for a user who picks those nearest to the rule so far."""
    noun = concept.noun
    picks, positive_counts = np.empty((0, len(noun.domain))), []
    for _ in range(ROUND_COUNT):
        proposals = noun.map_from_unit_cube(propose_points(noun.map_to_unit_cube(picks), DEFAULT_PROPOSALS, rng))
        positive_counts.append(int((concept.compute_rule_distances(proposals) == 0).sum()))
        candidates = np.vstack([picks, proposals])
        picks = candidates[np.argsort(concept.compute_rule_distances(candidates))[:PICK_COUNT]]
    return positive_counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="output directory for the plot")
    parser.add_argument("--seed", type=int, default=1000, help="tune with a different seed")
    parser.add_argument("--sizes", nargs="+", type=int, default=TRAINING_SIZES, help="numbers of training examples")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rng, sizes = np.random.default_rng(options.seed), tuple(options.sizes)
    concepts = {name: Concept.load(name) for name in BUNDLED_CONCEPT_RANGES}
    datasets = sample_datasets(concepts, rng)

    figure = Figure(figsize=(13, 4), layout="constrained")
    for axes, (name, concept) in zip(figure.subplots(1, len(concepts), sharey=True), concepts.items(), strict=True):
        for kind in CLASSIFIER_KINDS:
            errors = np.array([compute_error_percentages(concept, datasets[name], kind, size) for size in sizes])
            cells = " | ".join(f"{error:.1f} ({balanced_error:.1f})" for error, balanced_error in errors)
            report_result(f"{name}, {kind}: error (balanced) for {sizes}", cells)
            axes.plot(sizes, errors[:, 0], marker="o", label=kind)
        axes.set(title=name, xlabel="Examples", ylabel="Error, %", xscale="log")
        axes.legend()
        mean_counts = np.mean([simulate_feedback(concept, rng) for _ in range(SIMULATION_COUNT)], axis=0)
        report_result(
            f"{name}: matches among {DEFAULT_PROPOSALS} proposals, rounds 1 to {ROUND_COUNT}",
            " | ".join(f"{count:.1f}" for count in mean_counts),
        )
    figure.savefig(options.out / "classifier errors.png", dpi=110)


if __name__ == "__main__":
    main()
