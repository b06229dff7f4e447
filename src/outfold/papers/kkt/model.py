"""The KKT member: choosing each question's key turns and facts, and training the network on them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from outfold.backbones.cache import attach_states
from outfold.backbones.packing import Tokens
from outfold.data.text import Text
from outfold.members.neural import Neural
from outfold.papers.kkt.entailment import require_nli_head
from outfold.papers.kkt.inputs import Question, best_turns
from outfold.papers.kkt.network import KKTNetwork
from outfold.papers.kkt.reader import Reader
from outfold.papers.kkt.turns import Dialogue, TurnScorer

if TYPE_CHECKING:
    from outfold.papers.kkt.knowledge import Knowledge

_FACT_TOKENS = 40


@dataclass
class Reading:
    """A question with all that was chosen for it."""

    question: Question
    scores: np.ndarray  # (turns, options); NaN for a turn that was not scored.
    key_turns: list[np.ndarray] = field(default_factory=list)  # For each option.
    passage_facts: list[list[str]] = field(default_factory=list)
    option_facts: list[list[str]] = field(default_factory=list)


class KKT(Reader, Neural):
    def check(self) -> None:
        super().check()
        if self.settings.uses("scorer"):
            require_nli_head(self.open("scorer"), f"The scorer {self.settings.scorer}")
        if self.settings.uses("knowledge"):
            assert self.knowledge  # Building the index finds a bad file.

    @cached_property
    def knowledge(self) -> "Knowledge":
        from outfold.papers.kkt.knowledge import Knowledge

        context, backbone = self.context, self.backbone
        key = context.digests["knowledge"], backbone.digest
        return Knowledge(context.files["knowledge"], key, backbone.tokenizer, self.settings.min_weight, context.cache)

    @cached_property
    def _encoded_facts(self) -> dict[str, Tokens]:
        return {}

    def build(self) -> KKTNetwork:
        return KKTNetwork(self.backbone, self.settings, self.targets)

    def prepare(self, texts: Sequence[Text]) -> list[Question]:
        readings = self.read(texts)
        questions = [reading.question for reading in readings]
        self.attach(questions)
        if self.settings.uses("knowledge"):
            self._encode_facts(readings)
        return questions

    def read(self, texts: Sequence[Text], score_all: bool = False) -> list[Reading]:
        settings, dialogues = self.settings, list(map(self.dialogue, texts))
        if settings.uses("key_context"):
            scores = self._score(dialogues, [np.arange(len(its.turns)) for its in dialogues], score_all)
            questions = self.compose(texts, list(map(np.nan_to_num, scores)), settings.key_turns)
        else:
            questions = self.compose(texts)
            present = [np.unique(np.concatenate([its.turns for its in question.passages])) for question in questions]
            scores = self._score(dialogues, present, score_all)
        readings = list(map(Reading, questions, scores))
        for reading, dialogue in zip(readings, dialogues, strict=True):
            self._choose_key_turns(reading)
            if settings.uses("knowledge"):
                self._choose_facts(reading, dialogue)
        return readings

    def _score(self, dialogues: list[Dialogue], turns: list[np.ndarray], score_all: bool) -> list[np.ndarray]:
        scores = [np.full((len(its.turns), len(its.hypotheses)), np.nan) for its in dialogues]
        if self.settings.uses("scorer"):
            # Scores change nothing where every turn is a key turn.
            rows = [row for row, its in enumerate(turns) if len(its) > (0 if score_all else self.settings.key_turns)]
            wanted = [
                Dialogue([dialogues[row].turns[i] for i in turns[row]], dialogues[row].hypotheses) for row in rows
            ]
            scorer = TurnScorer(self.open("scorer"), self.settings.share_context, self.context.cache)
            for row, its in zip(rows, scorer(wanted), strict=True):
                scores[row][turns[row]] = its
        return scores

    def _choose_key_turns(self, reading: Reading) -> None:
        for option, scores in zip(reading.question.options, reading.scores.T, strict=True):
            turns = reading.question.passages[option.passage].turns
            present = np.unique(turns)
            reading.key_turns.append(present[best_turns(scores[present])[: self.settings.key_turns]])
            option.key = np.isin(turns, reading.key_turns[-1])

    def _choose_facts(self, reading: Reading, dialogue: Dialogue) -> None:
        knowledge, most = self.knowledge, self.settings.facts
        reading.option_facts = [knowledge.facts(hypothesis)[:most] for hypothesis in dialogue.hypotheses]
        for passage in reading.question.passages:
            reading.passage_facts.append(knowledge.across([dialogue.turns[i] for i in np.unique(passage.turns)], most))

    def _encode_facts(self, readings: list[Reading]) -> None:
        """Each fact goes through the backbone once, as it was before any training."""
        pairs = [
            pair
            for its in readings
            for pair in zip(
                its.question.passages + its.question.options, its.passage_facts + its.option_facts, strict=True
            )
        ]
        new = sorted({fact for _, facts in pairs for fact in facts} - self._encoded_facts.keys())
        tokens = self.backbone.tokenize([[fact] for fact in new], self.backbone.limit(_FACT_TOKENS))
        attach_states(tokens, self.backbone, self.layers[1], self.context.cache)
        self._encoded_facts.update(zip(new, tokens, strict=True))
        for owner, facts in pairs:
            owner.facts = [self._encoded_facts[fact] for fact in facts]
