"""`Library.concepts`: learn "adjective noun" concepts from a few picks."""

import builtins
from collections.abc import Iterable
from typing import TYPE_CHECKING

from shapedex.constants import DEFAULT_PROPOSALS
from shapedex.managers.arguments import check_non_negative, to_list
from shapedex.managers.classes import open_trainer
from shapedex.managers.resources import Manager
from shapedex.progress import Progress

if TYPE_CHECKING:
    from shapedex.classes.concept_learning import ProposalRound
    from shapedex.classes.concept_lookup import ConceptInfo
    from shapedex.classes.samples import Sample


class ConceptManager(Manager):
    def list(self) -> builtins.list[ConceptInfo]:
        """Return the bundled concepts and the user's."""
        from shapedex.classes.concept_lookup import list_concepts

        with self._resources.acquire_connection() as connection:
            return list_concepts(connection)

    def get(self, name: str) -> ConceptInfo:
        from shapedex.classes.concept_lookup import get_concept

        with self._resources.acquire_connection() as connection:
            return get_concept(connection, name)

    def propose(self, name: str, count: int = DEFAULT_PROPOSALS) -> ProposalRound:
        """Generate numbered samples to pick from. Once there are picks, the samples lie near them."""
        from shapedex.classes.concept_learning import propose_samples

        check_non_negative(count=count)
        with self._resources.acquire_connection() as connection:
            return propose_samples(connection, name, count)

    def get_proposals(self, name: str, numbers: Iterable[int]) -> builtins.list[Sample]:
        from shapedex.classes.concept_learning import get_proposals

        with self._resources.acquire_connection() as connection:
            return get_proposals(connection, name, _to_numbers(numbers))

    def learn(
        self,
        name: str,
        picks: Iterable[int | Sample],
        *,
        classifier: str | None = None,
        replace: bool = False,
        progress: Progress | None = None,
    ) -> ConceptInfo:
        """Fit the concept to the proposals numbered `picks` and, unless `replace` is set, to the earlier picks."""
        from shapedex.classes.concept_learning import learn_concept

        with open_trainer(self._resources, name, progress) as trainer:
            return learn_concept(trainer, name, _to_numbers(picks), classifier, replace)

    def remove(self, name: str) -> ConceptInfo:
        """A bundled concept is reset to its rule."""
        from shapedex.classes.concept_learning import remove_concept

        with self._resources.acquire_connection() as connection:
            return remove_concept(connection, name)


def _to_numbers(proposals: Iterable[int | Sample]) -> builtins.list[int]:
    numbers = [getattr(proposal, "number", proposal) for proposal in to_list(proposals)]
    for number in numbers:
        check_non_negative(proposal_number=number)
    return list(map(int, numbers))
