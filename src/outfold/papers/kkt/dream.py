"""DREAM's JSON format: a list of [turns, questions, id]."""

from pathlib import Path
from typing import Any

import pandas as pd

from outfold.errors import InputError
from outfold.files import read_json
from outfold.tables.limits import MAX_TEXT_CHARACTERS, check_size

_COLUMNS = ["id", "dialogue", "question", "options", "answer"]


def is_dream(path: Path) -> bool:
    """A .json file that holds a list. One that holds an object a line is a table."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return not file.read(256).lstrip().startswith("{")


def read_dream(path: Path) -> pd.DataFrame:
    """One row a question. Turns and options are one a line, and the answer is the option's index."""
    check_size(path)
    dialogues = read_json(path, "Fetch or save it again.")
    if not isinstance(dialogues, list) or not dialogues:
        raise InputError(f"{path} must hold a list of [turns, questions, id].")
    rows = [row for number, dialogue in enumerate(dialogues, 1) for row in _rows(dialogue, number, path)]
    table = pd.DataFrame(rows, columns=_COLUMNS, index=range(1, len(rows) + 1), dtype=str)
    if (table["answer"] == "").all():
        del table["answer"]
    table.attrs.update(path=str(path), unit="question")
    return table


def _are_texts(value: Any, least: int) -> bool:
    return isinstance(value, list) and len(value) >= least and all(isinstance(item, str) for item in value)


def _line(text: str) -> str:
    return " ".join(text.split())


def _rows(dialogue: Any, number: int, path: Path) -> list[list[str]]:
    if not isinstance(dialogue, list) or len(dialogue) != 3 or not isinstance(dialogue[2], str | int):
        raise InputError(f"{path}: dialogue number {number} is malformed. Write it as [turns, questions, id].")
    turns, questions, name = dialogue
    if not _are_texts(turns, 1) or not isinstance(questions, list):
        raise InputError(f"{path}: dialogue {name} is malformed. Give it a list of turns and a list of questions.")
    if sum(map(len, turns)) > MAX_TEXT_CHARACTERS:
        raise InputError(
            f"{path}: dialogue {name} is over the limit of {MAX_TEXT_CHARACTERS:,} characters. Shorten it."
        )
    rows = []
    for place, question in enumerate(questions, 1):
        where = f"{path}: question {name}:{place}"
        whole = isinstance(question, dict) and isinstance(question.get("question"), str)
        if not whole or not _are_texts(question.get("choice"), 2):
            raise InputError(f'{where} is malformed. Give it a "question" and a "choice" list of two or more texts.')
        options, answer = list(map(_line, question["choice"])), _line(str(question.get("answer") or ""))
        if answer and answer not in options:
            raise InputError(f"{where}: the answer {answer!r} is not among its options. Copy the option exactly.")
        index = str(options.index(answer)) if answer else ""
        context = "\n".join(map(_line, turns))
        rows.append([f"{name}:{place}", context, _line(question["question"]), "\n".join(options), index])
    return rows


def question_types(folder: Path) -> pd.DataFrame:
    """The `id, type` pairs that DREAM's annotators gave to a part of dev, where their files are in `folder`."""
    names = {"m": "matching", "s": "summary", "l": "logic", "a": "arithmetic", "c": "commonsense"}
    pairs = {
        (f"{cells[0]}:{cells[1]}", names[letter])
        for path in folder.glob("annotator*_dev.txt")
        for cells in map(str.split, path.read_text(encoding="utf-8-sig").splitlines()[1:])
        for letter in "".join(cells[2:3])
        if letter in names
    }
    return pd.DataFrame(sorted(pairs), columns=["id", "type"])


def read_if_dream(path: Path) -> pd.DataFrame | None:
    return read_dream(path) if is_dream(path) else None
