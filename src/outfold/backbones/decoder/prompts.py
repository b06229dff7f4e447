"""From a prompt's template and a row to tokens. What is too long is cut from the row's texts, never from the prompt."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain
from typing import Any

import numpy as np

from outfold.backbones.packing import Tokens
from outfold.backbones.tokenizing import Keep, fair_shares, kept, shorten
from outfold.data.text import Text
from outfold.errors import InputError

_SLOT = re.compile(r"( ?\{(?:text|options)\})")  # A space belongs to the word after it.
_CHUNK_ROWS = 4096
_LEAST_ROOM = 4  # Tokens for the row itself.
_DAY = date(2025, 1, 1)  # Some chat formats state today's date, which would give another model every day.


@dataclass(slots=True)
class Prompt(Tokens):
    offered: tuple[int, ...] = ()  # For a choice: the places of the options that the row offers.
    was_cut: bool = False


class Prompter:
    """Fills `template`, in which {text} stands for a row's texts and {options} for its options, each after its label.

    With `chat`, the template is the user's turn in the tokenizer's chat format, and the model's own turn follows.
    """

    def __init__(self, tokenizer: Any, template: str, chat: bool, limit: int) -> None:
        self.tokenizer, self.limit = tokenizer, limit
        self._known: dict[str, list[int]] = {}  # The tokens of what stands between texts and between options.
        if chat:
            template = tokenizer.apply_chat_template(
                [{"role": "user", "content": template}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,  # The very next token must be the answer.
                strftime_now=_DAY.strftime,
            )
        pieces = _SLOT.split(template)
        self._slots, self._ending = pieces[1::2], pieces[-1]
        self.opening: list[int] = [] if chat else self._start_tokens()
        self.opening += self._opening_tokens(pieces[0])
        self._after_slots = self._ids(pieces[2::2], special=True)
        self._require_room(len(self.opening) + sum(map(len, self._after_slots)))

    def prompts(self, texts: Sequence[Text], labels: Sequence[str], keep: Keep, with_opening: bool) -> list[Prompt]:
        """Each row's tokens. `labels` name the options' places, and `keep` says what is left of a long text."""
        items = []
        for start in range(0, len(texts), _CHUNK_ROWS):
            chunk = texts[start : start + _CHUNK_ROWS]
            rows = [self._pieces(text, labels) for text in chunk]
            found = iter(self._ids([shorten(own, self.limit, keep) for row in rows for own, _ in row], special=False))
            for text, row in zip(chunk, rows, strict=True):
                own = [next(found) for _ in row]
                room = self.limit - self._require_room(len(self.opening) + sum(len(after) for _, after in row))
                shares = fair_shares([len(ids) for ids in own], room)
                parts = (
                    kept(ids, share, keep) + after for ids, share, (_, after) in zip(own, shares, row, strict=True)
                )
                joined = [*(self.opening if with_opening else ()), *chain.from_iterable(parts)]
                ids = np.array(joined or [self.tokenizer.eos_token_id or 0], np.int32)  # A bare {text} may be empty.
                was_cut = sum(map(len, own)) > room
                items.append(Prompt(ids, np.zeros(len(ids), np.int8), offered=tuple(text.offered), was_cut=was_cut))
        return items

    def token_of(self, answer: str) -> int | None:
        """The one token with which the model would give this answer, or None if it takes more or is unknown."""
        (ids,) = self._ids([answer if self._ending[-1:].isspace() else f" {answer}"], special=False)
        return ids[0] if len(ids) == 1 and ids[0] != self.tokenizer.unk_token_id else None

    def _pieces(self, text: Text, labels: Sequence[str]) -> list[tuple[str, list[int]]]:
        """The row's own texts in order, each with the fixed tokens that follow it."""
        pieces: list[tuple[str, list[int]]] = []
        for slot, after in zip(self._slots, self._after_slots, strict=True):
            space = " " * slot.startswith(" ")
            if slot.endswith("{text}"):
                lines = [(f"{space}{text.parts[0]}", "\n"), *((part, "\n") for part in text.parts[1:])]
            else:
                lines = [("", space)]
                for place in text.offered:
                    lines[-1] = (lines[-1][0], f"{lines[-1][1]}{labels[place]}.")
                    lines.append((f" {text.options[place]}", "\n"))
            pieces += [(own, self._fixed(between)) for own, between in lines[:-1]] + [(lines[-1][0], after)]
        return pieces

    def _fixed(self, text: str) -> list[int]:
        if text not in self._known:
            (self._known[text],) = self._ids([text], special=False)
        return self._known[text]

    def _ids(self, texts: Sequence[str], special: bool) -> list[list[int]]:
        """Each text's tokens in the middle of a prompt. Unless `special`, a name such as <|im_end|> is plain text."""

        def encode(batch: list[str]) -> list[list[int]]:
            return self.tokenizer(batch, add_special_tokens=False, split_special_tokens=not special)["input_ids"]

        # Some tokenizers put a space before any text. After a line end, which is then taken off, they do not.
        lead, *found = encode(["\n", *(f"\n{text}" for text in texts)])
        pairs = zip(texts, found, strict=True)
        return [ids[len(lead) :] if ids[: len(lead)] == lead else encode([text])[0] for text, ids in pairs]

    def _opening_tokens(self, opening: str) -> list[int]:
        """As they are when a word follows. A blank line is one token at a text's end, but may be two before a word."""
        alone, followed = self.tokenizer([opening, f"{opening}a"], add_special_tokens=False)["input_ids"]
        return followed[:-1] if opening.endswith("\n") and followed[-1:] == self._ids(["a"], False)[0] else alone

    def _start_tokens(self) -> list[int]:
        """What the tokenizer puts before any text, such as Llama's and Gemma's beginning of text."""
        encoded = self.tokenizer("a", return_special_tokens_mask=True)
        return encoded["input_ids"][: encoded["special_tokens_mask"].index(0)]

    def _require_room(self, fixed: int) -> int:
        if fixed + _LEAST_ROOM > self.limit:
            raise InputError(
                f"Its prompt takes {fixed} of its {self.limit} tokens, which leaves no room for the text. "
                "Raise max_length, or shorten the prompt."
            )
        return fixed
