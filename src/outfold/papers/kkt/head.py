"""Equations 1 to 5: refinement by key turns and knowledge, DUMA, and fusion."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from outfold.backbones.packed.attention import additive
from outfold.members.choice.batch import Ragged, masked_mean
from outfold.papers.kkt.batch import Facts, KKTBatch


class Projected(NamedTuple):
    """Sequences after the attention's projections, so that one projection serves every call that reads them."""

    qkv: Tensor  # (sequences, length, 3 * width)
    real: Tensor  # (sequences, length): false for padding

    def take(self, rows: Tensor) -> "Projected":
        """A passage for each option. Unless contexts are shared, there is one already."""
        return self if len(rows) == len(self.real) else Projected(self.qkv.index_select(0, rows), self.real[rows])


def _gather(projected: Tensor, lists: Ragged) -> Projected:
    return Projected(lists.of(projected), lists.real)


class Head(nn.Module):
    def __init__(self, width: int, heads: int, key_turns: bool, knowledge: bool) -> None:
        super().__init__()
        self.heads, self.key_turns, self.knowledge = heads, key_turns, knowledge
        self.project = nn.Linear(width, 3 * width)  # One attention serves all calls. It has no output projection.
        self.fuse = nn.Linear(4 * width, 2 * width) if key_turns and knowledge else nn.Identity()
        self.score = nn.Linear((4 if key_turns or knowledge else 2) * width, 1, bias=False)

    def attend(self, queries: Projected, keys: Projected) -> Tensor:
        """Equation 1, as (sequences, queries' length, width). Where there is nothing to attend to, it is 0."""
        # Each of the three is (sequences, heads, length, width / heads).
        query = queries.qkv.unflatten(-1, (3, self.heads, -1)).unbind(2)[0].transpose(1, 2)
        _, key, value = keys.qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        mixed = F.scaled_dot_product_attention(query, key, value, additive(keys.real[:, None, None], query))
        return mixed.transpose(1, 2).flatten(2) * keys.real.any(1)[:, None, None]

    def refine(self, queries: Projected, keys: Projected) -> Projected:
        """Equation 3."""
        return Projected(self.project(self.attend(queries, keys)), queries.real)

    def duma(self, context: Projected, hypothesis: Projected) -> Tensor:
        """Equation 4, with its second line as the authors' code has it. It gives (options, 2 * width)."""
        both_ways = ((context, hypothesis), (hypothesis, context))
        return torch.cat([masked_mean(self.attend(one, other), one.real) for one, other in both_ways], -1)

    def fact_vectors(self, facts: Facts, states: Tensor) -> Tensor:
        """Equation 2, as (distinct facts, width)."""
        if (packed := facts.distinct) is None:
            return states.new_zeros(1, states.shape[-1])  # For the padding to point at.
        tokens = Projected(packed.pad(self.project(packed.cached_states())), packed.real)
        return masked_mean(self.attend(tokens, tokens), tokens.real)

    def forward(self, batch: KKTBatch, states: Tensor) -> Tensor:
        """From (tokens, width) to one score for each option."""
        projected = self.project(states)  # (tokens, 3 * width)
        passage, hypothesis = _gather(projected, batch.contexts), _gather(projected, batch.hypotheses)
        context, refined = passage.take(batch.owners), []
        if self.key_turns:
            refined.append(self.duma(self.refine(context, Projected(context.qkv, batch.key_tokens)), hypothesis))
        if self.knowledge:
            facts = self.project(self.fact_vectors(batch.facts, states))  # (distinct facts, 3 * width)
            known_context = self.refine(passage, _gather(facts, batch.facts.of_passages)).take(batch.owners)
            known_hypothesis = self.refine(hypothesis, _gather(facts, batch.facts.of_options))
            refined.append(self.duma(known_context, known_hypothesis))
        outputs = [self.duma(context, hypothesis)]  # Each is (options, 2 * width).
        if refined:
            outputs.append(self.fuse(torch.cat(refined, -1)))  # Equation 5.
        with torch.autocast(states.device.type, enabled=False):
            return self.score(torch.cat(outputs, -1).float())[:, 0]
