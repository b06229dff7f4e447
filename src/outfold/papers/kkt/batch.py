"""A question with its key turns and facts, and a batch of them as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from outfold.backbones.packing import Packed, Tokens
from outfold.members.choice.batch import Batch, Ragged
from outfold.members.choice.inputs import Question


@dataclass
class Reading(Question):
    """A question with all that KKT chose for it."""

    scores: np.ndarray  # (turns, options); NaN for a turn that was not scored.
    key_turns: list[np.ndarray] = field(default_factory=list)  # For each option.
    passage_facts: list[list[str]] = field(default_factory=list)
    option_facts: list[list[str]] = field(default_factory=list)
    encoded_facts: dict[str, Tokens] = field(default_factory=dict)

    def key_tokens(self) -> list[np.ndarray]:
        """For each option, which tokens of its context are in its key turns."""
        pairs = zip(self.options, self.key_turns, strict=True)
        return [np.isin(self.passages[option.passage].turns, turns) for option, turns in pairs]


class Facts(NamedTuple):
    distinct: Packed | None  # None where no fact was found.
    of_passages: Ragged
    of_options: Ragged


class KKTBatch(Batch):
    questions: Sequence[Reading]

    @cached_property
    def key_tokens(self) -> Tensor:
        """(options, longest context)."""
        return self.ragged([mask for reading in self.questions for mask in reading.key_tokens()]).places.bool()

    @cached_property
    def facts(self) -> Facts:
        encoded = {fact: tokens for reading in self.questions for fact, tokens in reading.encoded_facts.items()}
        numbers = {fact: number for number, fact in enumerate(encoded)}

        def numbered(lists: list[list[str]]) -> Ragged:
            return self.ragged([[numbers[fact] for fact in facts] for facts in lists])

        return Facts(
            Packed(list(encoded.values()), self.packed.device) if encoded else None,
            numbered([facts for reading in self.questions for facts in reading.passage_facts]),
            numbered([facts for reading in self.questions for facts in reading.option_facts]),
        )
