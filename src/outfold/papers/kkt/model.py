"""The KKT member: the multiple-choice encoder, with key turns and facts chosen for each question."""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from outfold.backbones.cache import attach_states
from outfold.backbones.packing import Tokens
from outfold.data.text import Text
from outfold.members.choice.encoder import ChoiceEncoder
from outfold.members.choice.entailment import require_nli_head
from outfold.members.choice.inputs import Question, best_turns
from outfold.members.choice.network import ChoiceNetwork
from outfold.members.choice.reader import Wording
from outfold.papers.kkt.batch import Reading
from outfold.papers.kkt.network import KKTNetwork
from outfold.papers.kkt.turns import TurnScorer

if TYPE_CHECKING:
    from outfold.papers.kkt.knowledge import Knowledge

_FACT_TOKENS = 40


class KKT(ChoiceEncoder):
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

    def build(self) -> ChoiceNetwork:
        return KKTNetwork(self.backbone, self.settings, self.targets) if self.settings.uses("duma") else super().build()

    def prepare(self, texts: Sequence[Text]) -> list[Reading]:
        readings = self.read(texts)
        self.attach(readings)
        if self.settings.uses("knowledge"):
            self._encode_facts(readings)
        return readings

    def read(self, texts: Sequence[Text], score_all: bool = False) -> list[Reading]:
        """Each question with its key turns and facts. With `score_all`, even turns that need no score get one."""
        wordings = list(map(self.wording, texts))
        if self.settings.uses("key_context"):
            scores = self._score(wordings, [np.arange(len(wording.turns)) for wording in wordings], score_all)
            questions = self.compose(texts, list(map(np.nan_to_num, scores)), self.settings.key_turns)
        else:
            questions = self.compose(texts)
            scores = self._score(wordings, list(map(_turns_that_fit, questions)), score_all)
        readings = []
        for question, turn_scores, wording in zip(questions, scores, wordings, strict=True):
            reading = Reading(question.passages, question.options, turn_scores)
            self._choose_key_turns(reading)
            if self.settings.uses("knowledge"):
                self._choose_facts(reading, wording)
            readings.append(reading)
        return readings

    def _score(self, wordings: list[Wording], turns: list[np.ndarray], score_all: bool) -> list[np.ndarray]:
        """For each question, (turns, options). Only the turns with the given numbers are scored."""
        scores = [np.full((len(wording.turns), len(wording.hypotheses)), np.nan) for wording in wordings]
        if self.settings.uses("scorer"):
            too_few = 0 if score_all else self.settings.key_turns  # Scores change nothing where all are key turns.
            rows = [row for row, numbers in enumerate(turns) if len(numbers) > too_few]
            wanted = [Wording([wordings[row].turns[i] for i in turns[row]], wordings[row].hypotheses) for row in rows]
            scorer = TurnScorer(self.open("scorer"), self.settings.share_context, self.context.cache)
            for row, logits in zip(rows, scorer(wanted), strict=True):
                scores[row][turns[row]] = logits
        return scores

    def _choose_key_turns(self, reading: Reading) -> None:
        for option, scores in zip(reading.options, reading.scores.T, strict=True):
            present = np.unique(reading.passages[option.passage].turns)
            reading.key_turns.append(present[best_turns(scores[present])[: self.settings.key_turns]])

    def _choose_facts(self, reading: Reading, wording: Wording) -> None:
        knowledge, most = self.knowledge, self.settings.facts
        reading.option_facts = [knowledge.facts(hypothesis)[:most] for hypothesis in wording.hypotheses]
        for passage in reading.passages:
            reading.passage_facts.append(knowledge.across([wording.turns[i] for i in np.unique(passage.turns)], most))

    def _encode_facts(self, readings: list[Reading]) -> None:
        """Each fact goes through the backbone once, as it was before any training."""
        chosen = [list(chain(*reading.passage_facts, *reading.option_facts)) for reading in readings]
        new = sorted(set(chain(*chosen)) - self._encoded_facts.keys())
        tokens = self.backbone.tokenize([[fact] for fact in new], self.backbone.limit(_FACT_TOKENS))
        attach_states(tokens, self.backbone, self.layers[1], self.context.cache)
        self._encoded_facts.update(zip(new, tokens, strict=True))
        for reading, facts in zip(readings, chosen, strict=True):
            reading.encoded_facts = {fact: self._encoded_facts[fact] for fact in facts}


def _turns_that_fit(question: Question) -> np.ndarray:
    return np.unique(np.concatenate([passage.turns for passage in question.passages]))
