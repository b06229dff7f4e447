"""The prepare step of the models that read a question with options."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from outfold.backbones.backbone import report_cut
from outfold.backbones.cache import attach_states
from outfold.backbones.packing import Tokens
from outfold.backbones.stack import WholeStack
from outfold.data.text import Text
from outfold.errors import InputError
from outfold.models.kkt.entailment import require_nli_head
from outfold.models.kkt.inputs import Composer, Question, best_turns
from outfold.models.kkt.turns import Dialogue, TurnScorer, overlap_scores
from outfold.models.pretrained import OnBackbone

if TYPE_CHECKING:
    from outfold.models.kkt.knowledge import Knowledge

_FACT_TOKENS = 40


@dataclass
class Reading:
    """A question with all that was chosen for it."""

    dialogue: Dialogue
    scores: np.ndarray  # (turns, options)
    question: Question
    key_turns: list[np.ndarray]  # For each option.
    passage_facts: list[list[str]]
    option_facts: list[list[str]]


class Reader(OnBackbone):
    def check(self) -> None:
        super().check()
        if self.settings.scorer:
            require_nli_head(self.open("scorer"), f"The scorer {self.settings.scorer}")
        for backbone in map(self.open, self.settings.backbones()):
            mixes_neighbours = getattr(backbone.config, "conv_kernel_size", 0)
            if self.settings.share_context and (backbone.family is WholeStack or mixes_neighbours):
                raise InputError(f"share_context cannot be used with this {backbone.config.model_type} checkpoint. Remove it.")
        if self.settings.uses("knowledge"):
            assert self.knowledge

    @cached_property
    def knowledge(self) -> "Knowledge":
        from outfold.models.kkt.knowledge import Knowledge

        context = self.context
        key = context.digests["knowledge"], self.backbone.digest
        return Knowledge(context.files["knowledge"], key, self.backbone.tokenizer, self.settings.min_weight, context.cache)

    @cached_property
    def _scorer(self) -> TurnScorer:
        return TurnScorer(self.open("scorer"), self.settings.share_context, self.settings.shortlist, self.context.cache)

    @cached_property
    def _encoded_facts(self) -> dict[str, Tokens]:
        return {}

    def _dialogue(self, text: Text) -> Dialogue:
        names = self.settings.speakers
        turns = [names.get(tag, tag) + colon + rest for tag, colon, rest in (turn.partition(":") for turn in text.turns)]
        return Dialogue(turns, text.hypotheses)

    def read(self, texts: Sequence[Text], score_all: bool = False) -> list[Reading]:
        settings, dialogues = self.settings, list(map(self._dialogue, texts))
        composer = Composer(self.backbone, settings.max_length, settings.share_context)
        composer.learn(text for dialogue in dialogues for text in (*dialogue.turns, *dialogue.hypotheses))
        too_long = [composer.overflows(*dialogue) for dialogue in dialogues]
        report_cut(sum(too_long), len(texts), composer.limit)
        chooses = settings.uses("key_turns") or settings.uses("key_context")
        # Scores change nothing where every turn fits and is a key turn.
        needed = [
            row
            for row, dialogue in enumerate(dialogues)
            if score_all or too_long[row] or (chooses and len(dialogue.turns) > settings.key_turns)
        ]
        scores = [np.zeros((len(dialogue.turns), len(dialogue.hypotheses))) for dialogue in dialogues]
        wanted = [dialogues[row] for row in needed]
        for row, its in zip(needed, self._scorer(wanted) if settings.scorer else map(overlap_scores, wanted), strict=True):
            scores[row] = its
        return [self._reading(composer, *each) for each in zip(texts, dialogues, scores, strict=True)]

    def _reading(self, composer: Composer, text: Text, dialogue: Dialogue, scores: np.ndarray) -> Reading:
        settings = self.settings
        most = settings.key_turns if settings.uses("key_context") else None
        question = composer.question(dialogue.turns, scores, dialogue.hypotheses, most)
        reading = Reading(dialogue, scores, question, [], [[] for _ in question.passages], [[] for _ in question.options])
        for column, (option, place) in enumerate(zip(question.options, text.offered, strict=True)):
            turns = question.passages[option.passage].turns
            present = np.unique(turns).astype(int)
            reading.key_turns.append(present[best_turns(scores[present, column])[: settings.key_turns]])
            option.place, option.key = place, np.isin(turns, reading.key_turns[-1])
        if settings.uses("knowledge"):
            from outfold.models.kkt.knowledge import round_robin

            facts = self.knowledge.facts
            reading.option_facts = [facts(hypothesis)[: settings.facts] for hypothesis in dialogue.hypotheses]
            reading.passage_facts = [
                round_robin([facts(dialogue.turns[turn]) for turn in np.unique(passage.turns)], settings.facts)
                for passage in question.passages
            ]
        return reading

    def questions(self, texts: Sequence[Text]) -> list[Question]:
        readings, (start, stop), encoded = self.read(texts), self.layers, self._encoded_facts
        passages = [passage.tokens for reading in readings for passage in reading.question.passages]
        attach_states(passages, self.backbone, start, self.context.cache)
        lists = (facts for reading in readings for facts in (*reading.passage_facts, *reading.option_facts))
        new = sorted({fact for facts in lists for fact in facts} - encoded.keys())
        tokens = self.backbone.tokenize([[fact] for fact in new], _FACT_TOKENS)
        attach_states(tokens, self.backbone, stop, self.context.cache)
        encoded.update(zip(new, tokens, strict=True))
        for reading in readings:
            for passage, facts in zip(reading.question.passages, reading.passage_facts, strict=True):
                passage.facts = [encoded[fact] for fact in facts]
            for option, facts in zip(reading.question.options, reading.option_facts, strict=True):
                option.facts = [encoded[fact] for fact in facts]
        return [reading.question for reading in readings]
