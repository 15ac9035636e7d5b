"""Explain a score as the contribution of each descriptor."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from shapedex.db.connection import Connection


@dataclass(frozen=True)
class Contribution:
    # The cosine similarity under one descriptor.
    score: float
    # Its weighted score as a fraction of the sum over all descriptors. A negative score counts as 0.
    share: float


@dataclass(frozen=True)
class ScoreExplanation:
    id: int
    # By descriptor name.
    parts: dict[str, Contribution]


def explain_scores(connection: Connection, shape_id: int, other_ids: Sequence[int]) -> list[ScoreExplanation]:
    """Explain the similarity of each of `other_ids` to `shape_id`. Shapes that are not indexed are omitted."""
    rows = connection.execute(
        """SELECT shape_id, descriptor, score, coalesce(term / nullif(sum(term) OVER (PARTITION BY shape_id), 0), 0)
           FROM compute_similarities(get_shape_vectors(ARRAY[%s::bigint]), %s::bigint[])
                    AS pair (example_id, shape_id, descriptor, geometric_weight, attenuated_weight, score),
                greatest(coalesce(geometric_weight, attenuated_weight) * score, 0) AS term""",
        [shape_id, list(other_ids)],
    )
    parts_by_id: dict[int, dict[str, Contribution]] = defaultdict(dict)
    for other_id, descriptor_name, score, share in rows:
        parts_by_id[other_id][descriptor_name] = Contribution(score, share)
    return [ScoreExplanation(other_id, parts_by_id[other_id]) for other_id in other_ids if other_id in parts_by_id]
