"""`outfold init`: a short, commented TOML file for a competition's tables."""

import json
import os
import re
from pathlib import Path
from typing import Any

from outfold.errors import InputError, suggest
from outfold.files import write
from outfold.init.infer import guess
from outfold.tables.reading import read_table
from outfold.tasks import KINDS

_MEMBERS = """
[members.tfidf]
model = "linear"

[members.minilm]
model = "encoder"
backbone = "sentence-transformers/all-MiniLM-L6-v2"
layers = [3, 6]  # Layers below 3 are frozen and computed once.
lr = 2e-4

[members.roberta]
model = "encoder"
backbone = "FacebookAI/roberta-base"

[profiles]
quick = ["tfidf", "minilm"]  # The default on a CPU.
full = ["tfidf", "minilm", "roberta"]  # The default on a GPU.
"""


def scaffold(
    train: Path, test: Path, sample: Path | None, output: Path | None, metric: str | None, encoding: str
) -> Path:
    path = output or train.parent / "competition.toml"
    if path.exists():
        raise InputError(f"{path} already exists. Remove it, or choose another --output.")
    known = dict.fromkeys(name for task in KINDS.values() for name in task.metrics)
    if metric and metric not in known:
        raise InputError(f"'{metric}' is not a metric. {suggest(metric, known)}")
    table = read_table(train, (), encoding)
    example = read_table(sample, table.columns, encoding) if sample else None
    found = guess(table, read_table(test, table.columns, encoding), example, metric)

    folder = path.absolute().parent
    name = re.sub(r"[^\w.+-]+", "-", folder.name if path.stem == "competition" else path.stem).strip(".+-")
    given = {"train": train, "test": test, "sample_submission": sample}
    files = {key: Path(os.path.relpath(file, folder)).as_posix() for key, file in given.items() if file}
    group = f"group = {_toml(found.group)}" if found.group else '# group = "<column>"'
    lines = ["# Inferred by outfold init. Check each line, above all the metric."]
    lines += _pairs(name=name or "competition", id=found.id, text=found.texts if found.texts[1:] else found.texts[0])
    lines += ["", "[files]", *_pairs(**files), *(_pairs(encoding=encoding) if encoding != "utf-8" else [])]
    lines += ["", "[folds]", "count = 5", f"{group}  # Rows that share it stay in one fold."]
    for column, target in found.targets.items():
        kind, chosen, *rest = _pairs(**target)
        others = ", ".join(its for its in KINDS[target["kind"]].metrics if its != target["metric"])
        key = column if re.fullmatch("[A-Za-z0-9_-]+", column) else _toml(column)
        lines += ["", f"[targets.{key}]", kind, f"{chosen}  # Or: {others}", *rest]
    write(path, "\n".join([*lines, _MEMBERS]).encode())
    return path


def _toml(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _pairs(**values: Any) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in values.items()]
