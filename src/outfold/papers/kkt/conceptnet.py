"""English triples from ConceptNet's official dump or from a `relation, head, tail, weight` table, as a stream."""

import csv
import gzip
import json
import math
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from outfold.errors import InputError
from outfold.tables.delimited import HEADER_WITHIN
from outfold.tables.names import fold_name

_COLUMNS = ("relation", "head", "tail", "weight")


class Triple(NamedTuple):
    relation: str
    head: str
    tail: str
    weight: float


def read_triples(path: Path) -> Iterator[Triple]:
    line = 0

    def counted(lines: Iterable[str]) -> Iterator[str]:
        nonlocal line
        for text in lines:
            line += 1
            if text.strip(" ,;\t\n"):
                yield text

    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            lines = counted(file)
            first = next(lines, "")
            yield from (_dump if first.startswith("/a/") else _table)(first, lines)
    except (ValueError, LookupError, EOFError, gzip.BadGzipFile, zlib.error, csv.Error) as error:
        raise InputError(
            f"{path}, line {line}: not a ConceptNet triple ({error}). Give the whole official dump, or a UTF-8 table "
            f"with the header {', '.join(_COLUMNS)}."
        ) from None


def _term(name: str) -> str:
    return (name.split("/")[3] if name.startswith("/c/") else name).replace("_", " ").strip().lower()


def _dump(first: str, lines: Iterator[str]) -> Iterator[Triple]:
    for line in chain([first], lines):
        _, relation, head, tail, about = line.split("\t")
        if head.startswith("/c/en/") and tail.startswith("/c/en/"):
            yield Triple(relation.removeprefix("/r/"), _term(head), _term(tail), json.loads(about)["weight"])


def _table(first: str, lines: Iterator[str]) -> Iterator[Triple]:
    for line in chain([first], islice(lines, HEADER_WITHIN)):
        delimiter = max("\t,;|", key=line.count)
        header = [fold_name(cell.strip('"\n ')) for cell in line.split(delimiter)]
        if set(_COLUMNS) <= set(header):
            break
    else:
        raise ValueError("no header so far")
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    places = [header.index(column) for column in _COLUMNS]
    for cells in rows:
        relation, head, tail, weight = (cells[place].strip() for place in places)
        if not math.isfinite(number := float(weight.replace(",", "."))):
            raise ValueError(f"the weight is {weight}")
        if all(name.startswith("/c/en/") or not name.startswith("/c/") for name in (head, tail)):
            yield Triple(relation.removeprefix("/r/"), _term(head), _term(tail), number)
