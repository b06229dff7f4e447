"""Equations 1 to 5: refinement by key turns and knowledge, DUMA, and fusion."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from outfold.backbones.packed.attention import additive
from outfold.papers.kkt.batch import Batch, Ragged


class Projected(NamedTuple):
    """Sequences after the attention's projections, so that one projection serves every call that reads them."""

    qkv: Tensor  # (sequences, length, 3 * width)
    real: Tensor

    def take(self, rows: Tensor) -> "Projected":
        return self if len(rows) == len(self.real) else Projected(self.qkv.index_select(0, rows), self.real[rows])


def masked_mean(states: Tensor, real: Tensor) -> Tensor:
    return (states * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)


class Head(nn.Module):
    def __init__(self, width: int, heads: int, key_turns: bool, knowledge: bool) -> None:
        super().__init__()
        self.heads, self.key_turns, self.knowledge = heads, key_turns, knowledge
        self.project = nn.Linear(width, 3 * width)  # One attention serves all calls. It has no output projection.
        self.fuse = nn.Linear(4 * width, 2 * width) if key_turns and knowledge else nn.Identity()
        self.score = nn.Linear((4 if key_turns or knowledge else 2) * width, 1, bias=False)

    def attend(self, queries: Projected, keys: Projected) -> Tensor:
        """Equation 1. Where there is nothing to attend to, the result is 0."""
        query = queries.qkv.unflatten(-1, (3, self.heads, -1)).unbind(2)[0].transpose(1, 2)
        _, key, value = keys.qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        mixed = F.scaled_dot_product_attention(query, key, value, additive(keys.real[:, None, None], query))
        return mixed.transpose(1, 2).flatten(2) * keys.real.any(1)[:, None, None]

    def refine(self, queries: Projected, keys: Projected) -> Projected:
        """Equation 3."""
        return Projected(self.project(self.attend(queries, keys)), queries.real)

    def duma(self, context: Projected, answer: Projected) -> Tensor:
        """Equation 4, with its second line as the authors' code has it."""
        both = ((context, answer), (answer, context))
        return torch.cat([masked_mean(self.attend(one, other), one.real) for one, other in both], -1)

    def _facts(self, batch: Batch, like: Tensor) -> list[Projected]:
        """Equation 2, gathered for each passage and for each option."""
        packed, *lists = batch.facts
        vectors = like.new_zeros(1, like.shape[-1])
        if packed is not None:
            facts = Projected(packed.pad(self.project(packed.cached_states())), packed.real)
            vectors = masked_mean(self.attend(facts, facts), facts.real)
        return self._gather(self.project(vectors), *lists)

    @staticmethod
    def _gather(rows: Tensor, *lists: Ragged) -> list[Projected]:
        return [Projected(its.of(rows), its.real) for its in lists]

    def forward(self, batch: Batch, states: Tensor) -> Tensor:
        """One score for each option."""
        passage, answer = self._gather(self.project(states), batch.contexts, batch.answers)
        context, refined = passage.take(batch.owners), []
        if self.key_turns:
            refined.append(self.duma(self.refine(context, Projected(context.qkv, batch.key_turns)), answer))
        if self.knowledge:
            passage_facts, answer_facts = self._facts(batch, states)
            known = self.refine(passage, passage_facts).take(batch.owners)
            refined.append(self.duma(known, self.refine(answer, answer_facts)))
        outputs = [self.duma(context, answer), *([self.fuse(torch.cat(refined, -1))] if refined else [])]
        with torch.autocast(states.device.type, enabled=False):
            return self.score(torch.cat(outputs, -1).float())[:, 0]
