"""A member's text cleaning, in the variants of the humor paper."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from outfold.config import Member
from outfold.data.glove import load_glove
from outfold.data.text import Text
from outfold.files import cached, digest, json_bytes, read_json

_VERSION = 1
_REPEATS = re.compile(r"([^\d\s])\1{2,}")


def clean_texts(texts: Sequence[Text], settings: Member, cache: Path, glove: tuple[Path, str] | None) -> Sequence[Text]:
    """`glove` is the vectors' file and digest, for the spelling variant."""
    cleaned = _cleaned(texts, settings, cache, glove)
    if cleaned is not texts:
        for new, old in zip(cleaned, texts, strict=True):
            vars(new).update(vars(old))  # The id and the columns stay as they are.
    return cleaned


def _cleaned(texts: Sequence[Text], settings: Member, cache: Path, glove: tuple[Path, str] | None) -> Sequence[Text]:
    if settings.clean != "none":

        def make(path: Path) -> None:
            from outfold.data.social import Cleaner

            words = load_glove(*glove, cache).rows if glove else None
            path.write_bytes(json_bytes(_each_line(Cleaner(settings.clean == "stopwords", words), texts)))

        key = digest(_VERSION, settings.clean, glove and glove[1], texts)
        stored = cached(cache / "cleaned" / f"{key}.json", make, read_json)
        texts = [Text(tuple(parts), tuple(options)) for parts, options in stored]
    if settings.shorten_repeats:
        texts = _each_line(partial(_REPEATS.sub, r"\1\1"), texts)
    return _each_line(str.lower, texts) if settings.lowercase else texts


def _each_line(change: Callable[[str], str], texts: Sequence[Text]) -> list[Text]:
    """Line by line, because a dialogue's lines are its turns. An option is never cleaned away."""
    return [
        Text(
            tuple("\n".join(map(change, part.split("\n"))) for part in text.parts),
            tuple(change(option) or option for option in text.options),
        )
        for text in texts
    ]
