"""A context and its options as token sequences."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from outfold.backbones.backbone import Backbone
from outfold.backbones.packing import Tokens


@dataclass(slots=True)
class Passage:
    """One input to the backbone."""

    tokens: Tokens
    context: range
    turns: np.ndarray  # The turn that each context token belongs to.
    facts: list[Tokens] = field(default_factory=list)


@dataclass(slots=True)
class Option:
    place: int  # Among the row's options.
    passage: int
    summary: int  # Where its class token is.
    span: range  # Where the question and the option are.
    key: np.ndarray | None = None  # Which context tokens are in its key turns.
    facts: list[Tokens] = field(default_factory=list)


@dataclass(slots=True)
class Question:
    passages: list[Passage]
    options: list[Option]

    def __len__(self) -> int:
        return sum(len(passage.tokens) for passage in self.passages)


class Composer:
    """Puts a backbone's special tokens around pieces that were each tokenized once."""

    def __init__(self, backbone: Backbone, max_length: int, shared: bool) -> None:
        self.backbone, self.shared, self.limit = backbone, shared, backbone.limit(max_length)
        self._pieces: dict[str, list[int]] = {}
        pair = backbone.tokenizer("a", "a", return_token_type_ids=True, return_special_tokens_mask=True)
        ids, types = pair["input_ids"], pair["token_type_ids"]
        plain = np.flatnonzero(np.logical_not(pair["special_tokens_mask"]))
        first, second = np.split(plain, 2)
        self._before, self._between = ids[: first[0]], ids[first[-1] + 1 : second[0]]
        self._after, self._second_type = ids[second[-1] + 1 :], types[second[0]]

    def learn(self, texts: Iterable[str]) -> None:
        """Tokenize in one call what `compose` will need."""
        new = [text for text in dict.fromkeys(texts) if text not in self._pieces]
        if new:
            spaced = [f" {text[: 32 * self.limit]}" for text in new]
            self._pieces.update(
                zip(new, self.backbone.tokenizer(spaced, add_special_tokens=False)["input_ids"], strict=True)
            )

    def _hypothesis(self, text: str) -> list[int]:
        return self._pieces[text][-(self.limit // 2) :]  # The option comes last, and matters most.

    def _room(self, hypotheses: Sequence[str]) -> int:
        longest = max(len(self._hypothesis(text)) for text in hypotheses)
        return self.limit - len(self._before + self._between + self._after) - longest

    def overflows(self, turns: Sequence[str], hypotheses: Sequence[str]) -> bool:
        return sum(len(self._pieces[turn]) for turn in turns) > self._room(hypotheses)

    def compose(
        self, turns: Sequence[str], ranking: Iterable[int], hypotheses: Sequence[str]
    ) -> tuple[Passage, list[tuple[int, range]]]:
        """The best-ranked turns that fit, in their own order. Also each hypothesis's class token and span."""
        room = self._room(hypotheses)
        kept: dict[int, list[int]] = {}
        for turn in ranking:
            piece = self._pieces[turns[turn]]
            if len(piece) <= room or not kept:
                kept[turn] = piece[:room]
                room -= len(kept[turn])
        order = sorted(kept)
        ids = [*self._before, *(token for turn in order for token in kept[turn])]
        context = range(len(self._before), len(ids))
        ids += self._between
        types, branches, places = [0] * len(ids), [0] * len(ids), []
        for branch, text in enumerate(hypotheses, 1):
            opening, piece = self._before[:1] if self.shared else [], self._hypothesis(text)
            start = len(ids) + len(opening)
            ids += opening + piece + self._after
            summary = start - 1 if self.shared else 0 if self._before else len(ids) - 1
            places.append((summary, range(start, start + len(piece))))
            types += [0] * len(opening) + [self._second_type] * (len(ids) - start)
            branches += [branch] * (len(ids) - len(branches))
        tokens = self.backbone.tokens(ids, types, branches if self.shared else None)
        return Passage(tokens, context, np.repeat(np.array(order, int), [len(kept[turn]) for turn in order])), places

    def question(
        self, turns: Sequence[str], scores: np.ndarray, hypotheses: Sequence[str], most: int | None = None
    ) -> Question:
        """`scores` is (turns, options). Each option brings its `most` best turns to its passage; by default, all."""
        passages: list[Passage] = []
        options: list[Option] = []
        every = list(range(len(hypotheses)))
        for group in [every] if self.shared else [[option] for option in every]:
            wanted = {int(turn) for option in group for turn in best_turns(scores[:, option])[:most]}
            ranking = [turn for turn in best_turns(scores[:, group].max(1)) if turn in wanted]
            passage, places = self.compose(turns, ranking, [hypotheses[option] for option in group])
            options += [Option(option, len(passages), *place) for option, place in zip(group, places, strict=True)]
            passages.append(passage)
        return Question(passages, options)


def best_turns(scores: np.ndarray) -> np.ndarray:
    # Rounded, so that the noise of another batch cannot reorder turns that score alike.
    return np.argsort(-scores.round(3), kind="stable")
