"""Questions as tensors."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from outfold.backbones.packing import Packed
from outfold.papers.kkt.inputs import Question
from outfold.training.device import hardware


class Ragged(NamedTuple):
    """Lists of unequal length, as (lists, longest)."""

    places: Tensor
    real: Tensor

    def of(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.places.flatten()).unflatten(0, self.places.shape)


class Batch:
    """Passages and options are each numbered across all the questions."""

    def __init__(self, questions: Sequence[Question]) -> None:
        self.questions = questions
        self._passages = [passage for question in questions for passage in question.passages]
        self._options = [option for question in questions for option in question.options]
        self.packed = Packed([passage.tokens for passage in self._passages], hardware().device)
        counts = [len(question.options) for question in questions]
        firsts = np.cumsum([0, *(len(question.passages) for question in questions[:-1])])
        owners = np.repeat(firsts, counts) + [option.passage for option in self._options]
        self._offsets = self.packed.starts[owners]
        self.owners = self.packed.tensor(owners)
        self.rows = self.packed.tensor(np.repeat(np.arange(len(questions)), counts))
        self.places = self.packed.tensor(np.array([option.place for option in self._options]))
        self.summaries = self.packed.tensor(self._offsets + [option.summary for option in self._options])

    def _ragged(self, lists: Sequence[Any]) -> Ragged:
        lengths = np.array([len(its) for its in lists])
        real = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        index = np.zeros(real.shape, np.int64)
        index[real] = np.concatenate(lists)
        return Ragged(self.packed.tensor(index), self.packed.tensor(real))

    def _spans(self, offsets: np.ndarray, spans: Sequence[range]) -> Ragged:
        return self._ragged([np.arange(span.start, span.stop) + at for at, span in zip(offsets, spans, strict=True)])

    @cached_property
    def contexts(self) -> Ragged:
        return self._spans(self.packed.starts, [passage.context for passage in self._passages])

    @cached_property
    def answers(self) -> Ragged:
        return self._spans(self._offsets, [option.span for option in self._options])

    @cached_property
    def key_turns(self) -> Tensor:
        return self._ragged([option.key for option in self._options]).places.bool()

    @cached_property
    def facts(self) -> tuple[Packed | None, Ragged, Ragged]:
        """The distinct facts, then those of each passage and of each option."""
        lists = [[its.facts for its in self._passages], [its.facts for its in self._options]]
        distinct = {id(fact): fact for owners in lists for facts in owners for fact in facts}
        number = {key: i for i, key in enumerate(distinct)}
        passages, options = (self._ragged([[number[id(fact)] for fact in facts] for facts in its]) for its in lists)
        return Packed(list(distinct.values()), self.packed.device) if distinct else None, passages, options
