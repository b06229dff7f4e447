"""CoNLL files: a word and its tag on each line, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import islice

import pandas as pd

from outfold.errors import InputError
from outfold.tables.names import fold_name
from outfold.tables.source import Source

SUFFIXES = (".conll", ".conll03", ".conll2003", ".iob", ".iob2", ".bio", ".bioes", ".ner")
_ENTITY_TAG = re.compile(r"O|[BIESLU]([-_]\S+)?")
_COMMENT = re.compile(r"# (id |\S+ = |newdoc|newpar)")
_LINES_TO_JUDGE = 500


def is_conll(source: Source, wanted: Collection[str]) -> bool:
    """Whether the suffix says so, or the first lines are blocks of single words, with or without tags."""
    if source.suffix in SUFFIXES or source.suffix == ".csv":
        return source.suffix != ".csv"
    lines = [line.rstrip(" \t\n") for line in islice(source.lines(), _LINES_TO_JUDGE)]
    filled = [line for line in lines if line and not _COMMENT.match(line)]
    if not filled:
        return False
    rows = [line.split() or [line] for line in filled]
    blocks = "\n".join(lines).strip("\n").count("\n\n") + 1
    if blocks > 0.8 * len(filled) > 2:  # A table with a blank line after each row.
        return False
    if "words" in wanted and not set(wanted) & set(map(fold_name, re.split("[\t,;|]", filled[0]))):
        return True  # The caller expects sentences, and no header names any other column.
    width, rows_as_wide = Counter(map(len, rows)).most_common(1)[0]
    if rows_as_wide < 0.95 * len(rows) or (width == 1 and sum("," in line for line in filled) > len(filled) / 2):
        return False
    tagged = width > 1 and sum(bool(_ENTITY_TAG.fullmatch(row[-1])) for row in rows) >= 0.9 * len(rows)
    return blocks > max(2, len(filled) / 100) or (tagged and blocks > 1)


def read_conll(source: Source) -> pd.DataFrame:
    """One row a sentence, indexed by its first line. A file of words alone has no `tags` column."""
    sentences: dict[int, list[tuple[int, str]]] = {}
    start = None
    for number, text in enumerate(source.lines(), 1):
        line = text.rstrip(" \t\n")
        if not line or line.startswith("-DOCSTART-"):
            start = None
        elif start or not _COMMENT.match(line):
            start = start or number
            sentences.setdefault(start, []).append((number, line))
    lines = [line for sentence in sentences.values() for _, line in sentence]
    tabs, spaces = (sum(mark in line.lstrip(" ") for line in lines) for mark in "\t ")
    separator = " " if spaces > max(tabs, len(lines) / 2) else "\t"
    has_tags = tabs + spaces > len(lines) / 2

    words, tags = [], []
    for sentence in sentences.values():
        rows = [_fields(line, separator) if has_tags else [line.strip(" ")] for _, line in sentence]
        for (number, line), row in zip(sentence, rows, strict=True):
            if has_tags and len(row) < 2:
                raise InputError(f"{source.path}, line {number}: {line[:60]!r} has no tag. Add one.")
        numbered = all(len(row) > 2 and row[0] == str(place) for place, row in enumerate(rows, 1))
        words.append([row[1 if numbered and len(rows) > 1 else 0] for row in rows])
        tags.append([row[-1] for row in rows])
    columns = {"words": words, "tags": tags} if has_tags else {"words": words}
    cells = {name: ["\n".join(items) for items in lists] for name, lists in columns.items()}
    table = pd.DataFrame(cells, index=list(sentences), dtype=str)
    table.attrs.update(conll=separator, lists=list(columns))
    return table


def _fields(line: str, separator: str) -> list[str]:
    """Only plain spaces separate fields: a no-break space can be a word, and between tabs a word can hold spaces."""
    if separator == "\t" and "\t" in line:
        return [field.strip(" ") for field in line.split("\t")]
    return [field for field in line.replace("\t", " ").split(" ") if field]


def write_conll(table: pd.DataFrame) -> bytes:
    """The file for a table with the columns `words` and `tags`, separated as `table.attrs["conll"]` says."""
    separator = table.attrs.get("conll", "\t")
    columns = [table[name].tolist() for name in ("words", "tags") if name in table]
    sentences = (zip(*(cell.split("\n") for cell in row), strict=True) for row in zip(*columns, strict=True))
    return "".join("\n".join(map(separator.join, sentence)) + "\n\n" for sentence in sentences).encode()
