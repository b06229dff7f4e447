"""Facts for a text (sections 3.2 and 3.3). The index is SQLite on disk, so memory does not follow the dump's size."""

import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from nltk.stem import PorterStemmer
from textblob.en.taggers import PatternTagger

from outfold.errors import InputError
from outfold.files import cached, digest
from outfold.papers.kkt.conceptnet import Triple, read_triples

PER_TEXT = 20
_VERSION = 1
_PHRASES = {
    "antonym": "is the opposite of",
    "atlocation": "is found at",
    "capableof": "can",
    "causesdesire": "makes you want to",
    "desires": "wants",
    "hasa": "has",
    "hascontext": "is used in the context of",
    "hasfirstsubevent": "begins with",
    "haslastsubevent": "ends with",
    "hasprerequisite": "requires",
    "hasproperty": "is",
    "hassubevent": "involves",
    "mannerof": "is a way to",
    "motivatedbygoal": "is done in order to",
    "notcapableof": "cannot",
    "notdesires": "does not want",
    "nothasproperty": "is not",
    "receivesaction": "can be",
    "synonym": "means the same as",
}
_ABOUT_WORDS = ("externalurl", "etymologically", "formof", "derivedfrom", "dbpedia")  # These say nothing of the world.
# Tagged as verbs, but they carry no content and have thousands of facts.
_AUXILIARY = re.compile("am|is|isn|are|was|were|be|been|being|do|does|did|done|don|didn|doesn|have|has|had|having")
_SPEAKER = re.compile(r"^\w[\w ]{0,19}:\s")
_stem: Callable[[str], str] = lru_cache(2**16)(PorterStemmer().stem)
_tagger = PatternTagger()


def sentence(triple: Triple) -> str:
    """{Causes, virus, disease} becomes "virus causes disease"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", triple.relation).lower()
    is_adjective = spaced.split()[-1] in ("of", "to", "for", "from", "by", "as", "near") and not spaced.startswith("is")
    phrase = _PHRASES.get(triple.relation.lower(), f"is {spaced}" if is_adjective else spaced)
    return f"{triple.head} {phrase} {triple.tail}"


def content_words(text: str) -> list[str]:
    """The nouns, verbs and adjectives."""
    tokens = re.findall(r"\w+|'\w+|[^\w\s]", _SPEAKER.sub("", text))
    tagged = _tagger.tag(" ".join(tokens), tokenize=False) if tokens else []
    words = (word.lower() for word, tag in tagged if tag[:2] in ("NN", "VB", "JJ"))
    return [word for word in words if word.isalpha() and len(word) > 1 and not _AUXILIARY.fullmatch(word)]


class Knowledge:
    def __init__(self, source: Path, key: object, tokenizer: Any, min_weight: float, cache: Path) -> None:
        """`key` stands for the source and the tokenizer."""

        @lru_cache(2**17)
        def in_vocabulary(word: str) -> bool:
            ids = tokenizer.encode(f" {word}", add_special_tokens=False)
            return len(ids) == 1 and ids[0] != tokenizer.unk_token_id

        def entries() -> Iterator[tuple[str, float, str]]:
            for triple in read_triples(source):
                terms = (triple.head, triple.tail)
                useful = triple.head != triple.tail and not triple.relation.lower().startswith(_ABOUT_WORDS)
                kept = triple.weight >= min_weight and useful and triple.relation and all(terms)
                if kept and all(in_vocabulary(word) for term in terms for word in term.split()):
                    yield from ((_stem(term), triple.weight, sentence(triple)) for term in terms if " " not in term)

        def make(path: Path) -> None:
            with closing(sqlite3.connect(path)) as database, database:
                database.executescript(
                    "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -32000;"
                    "CREATE TABLE facts (word, weight, fact, PRIMARY KEY (word, fact)) WITHOUT ROWID"
                )
                insert = (
                    "INSERT INTO facts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET weight = max(weight, excluded.weight)"
                )
                if database.executemany(insert, entries()).rowcount < 1:
                    raise InputError(
                        f"{source} has no English fact with a weight of at least {min_weight} whose words are in the "
                        "backbone's vocabulary. Check the file, or lower min_weight."
                    )

        def read(path: Path) -> sqlite3.Connection:
            database = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)
            database.execute("SELECT count(*) FROM facts").fetchone()  # Fails on a file that was cut short.
            return database

        self._database = cached(cache / "knowledge" / f"{digest(_VERSION, key, min_weight)}.sqlite", make, read)
        self._about = lru_cache(2**15)(self._look_up)
        self.facts = lru_cache(2**12)(self._facts)

    def across(self, turns: Sequence[str], most: int) -> list[str]:
        """Each turn's first fact, then each one's second and so on, without repeats."""
        in_turn = chain.from_iterable(zip_longest(*map(self.facts, turns)))
        return list(dict.fromkeys(filter(None, in_turn)))[:most]

    def _look_up(self, stem: str) -> list[tuple[float, str]]:
        query = "SELECT -weight, fact FROM facts WHERE word = ? ORDER BY 1, 2 LIMIT ?"
        return self._database.execute(query, (stem, PER_TEXT)).fetchall()

    def _facts(self, text: str) -> list[str]:
        """The heaviest facts whose head or tail is one of the text's content words."""
        found = sorted(pair for word in content_words(text) for pair in self._about(_stem(word)))
        return list(dict.fromkeys(fact for _, fact in found))[:PER_TEXT]
