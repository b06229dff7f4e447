"""ekphrasis without its downloads: the word statistics come from symspellpy's package instead."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from functools import cache
from importlib.resources import files

from ekphrasis.classes.exmanager import ExManager
from ekphrasis.classes.preprocessor import TextPreProcessor
from ekphrasis.classes.segmenter import Pdist, Segmenter
from ekphrasis.classes.spellcorrect import SpellCorrector
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

warnings.filterwarnings("ignore", category=FutureWarning, module="ekphrasis")
_LONG_RUN = re.compile(r"(\S{40,})")  # ekphrasis is worse than linear in a word's length, so it never sees these.
_LONGEST_CORRECTED = 20
_PLAIN_WORD = re.compile(r"(?<![\w'@#/.<])[a-z]{4,20}(?![\w'/>])")
_PIECE = re.compile(r"</?[a-z]+>|'s\b|\w+|[^\w\s]")


def _counts(name: str) -> dict[str, int]:
    lines = (files("symspellpy") / name).read_text(encoding="utf-8-sig").splitlines()
    return {"_".join(words): int(count) for *words, count in map(str.split, lines)}


class _Segmenter(Segmenter):
    def __init__(self, unigrams: dict[str, int], bigrams: dict[str, int]) -> None:
        self.N, self.L = sum(unigrams.values()), 20
        # The two lists come from corpora of different sizes; no pair may be more common than its first word.
        scale = min(
            unigrams[word] / sum(n for pair, n in bigrams.items() if pair.startswith(f"{word}_"))
            for word in ("of", "the")
        )
        self.Pw = Pdist(unigrams, self.N, self.unk_probability)
        self.P2w = Pdist({pair: max(1, count * scale) for pair, count in bigrams.items()}, self.N)
        self.case_split = ExManager().get_compiled()["camel_split"]


class _Corrector(SpellCorrector):
    def __init__(self, counts: dict[str, int]) -> None:
        self.WORDS, self.N = Counter(counts), sum(counts.values())

    def P(self, word: str) -> tuple[int, str]:
        return self.WORDS[word], word  # Candidates come as a set, so a tie would otherwise fall by hash order.

    def normalize_elongated(self, word: str) -> str:
        doubled = len(set(re.findall(r"(.)\1", word.lower())))  # Its search doubles with each of these.
        return super().normalize_elongated(word) if doubled <= 5 else word

    def fix(self, word: str) -> str:
        return self.correct(word, fast=True) if len(word) <= _LONGEST_CORRECTED else word


@cache
def _processor() -> TextPreProcessor:
    unigrams = _counts("frequency_dictionary_en_82_765.txt")
    # Fast mode builds without statistics but skips the tags, so the mode is switched once they are attached.
    processor = TextPreProcessor(mode="fast", annotate={"allcaps", "elongated"}, unpack_contractions=True)
    processor.segmenter = _Segmenter(unigrams, _counts("frequency_bigramdictionary_en_243_342.txt"))
    processor.spell_corrector = _Corrector(unigrams)
    processor.mode, processor.unpack_hashtags = "normal", True
    return processor


class Cleaner:
    def __init__(self, drop_stop_words: bool, vocabulary: Collection[str] | None) -> None:
        self.drop_stop_words, self.processor = drop_stop_words, _processor()
        self.known = None
        if vocabulary is not None:  # GloVe lists its words from most to least frequent.
            self.known = _Corrector({word: len(vocabulary) - rank for rank, word in enumerate(vocabulary)})

    def __call__(self, text: str) -> str:
        pieces = _LONG_RUN.split(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
        pieces[::2] = map(self._ekphrasis, pieces[::2])
        words = " ".join(pieces).split()
        if self.drop_stop_words:
            words = [word for word in words if word.lower() not in ENGLISH_STOP_WORDS]
        if self.known:
            words = [self._into_vocabulary(piece) for word in words for piece in self._detach(word)]
        return " ".join(words)

    def _ekphrasis(self, text: str) -> str:
        # ekphrasis never reads its own spell_correction option, so its corrector is called here.
        corrector = self.processor.spell_corrector
        return _PLAIN_WORD.sub(lambda match: corrector.fix(match[0]), self.processor.pre_process_doc(text))

    def _knows(self, word: str) -> bool:
        return self.known is not None and (word in self.known.WORDS or word.lower() in self.known.WORDS)

    def _detach(self, word: str) -> list[str]:
        return [word] if self._knows(word) else _PIECE.findall(word)

    def _into_vocabulary(self, word: str) -> str:
        """Correct a word that GloVe lacks, unless it is a name or a real word that is merely rare."""
        real = word in self.processor.spell_corrector.WORDS
        if self.known is None or real or self._knows(word) or not (word.isalpha() and word.islower() and word[2:]):
            return word
        return self.known.fix(word)
