"""What each lever of docs/more-data.md gains on one contest where it should matter, with its paired interval.

python benchmarks/levers.py DATA                       all of them
python benchmarks/levers.py DATA --only patent --workdir FOLDER      a kept folder makes a second run free

DATA holds the folders patent, commonlit and emotions. Every member is small and has three folds, and every training
row is scored. A lever's member differs from the one that it is compared with in that lever alone.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from outfold import console
from outfold.analysis.study import Study
from outfold.runs.blend import Blend
from outfold.runs.workspace import Workspace
from outfold.tables.reading import read_table
from outfold.workflows.pipeline import run_stages

MINILM = {"model": "encoder", "backbone": "sentence-transformers/all-MiniLM-L6-v2", "layers": [5, 6], "lr": 5e-4}
EMOTIONS = "anger anticipation disgust fear joy love optimism pessimism sadness surprise trust"


class Contest(NamedTuple):
    tables: dict[str, Any]
    members: dict[str, dict[str, Any]]
    levers: dict[str, tuple[str, str]]  # The member with the lever, and the one without.


CONTESTS = {
    "patent": Contest(
        {
            "text": ["anchor", "target"],
            "folds": {"count": 3, "group": "anchor"},
            "targets": {"score": {"kind": "regression", "metric": "pearson"}},
        },
        {
            "base": MINILM | {"layers": [4, 6], "pooling": "cls", "epochs": 1, "batch_size": 64, "lr": 3e-4},
            "context": {"like": "base", "text": ["{anchor} in {context}", "target"]},
            "stack": {"model": "lightgbm", "oofs": "base"},
            "stack-context": {"like": "stack", "categorical": "context"},
        },
        {
            "context in the text": ("context", "base"),
            "LightGBM on OOFs and statistics": ("stack", "base"),
            "context as its category": ("stack-context", "stack"),
        },
    ),
    "commonlit": Contest(
        {"text": "excerpt", "targets": {"target": {"kind": "regression", "metric": "rmse"}}},
        {
            "base": MINILM | {"epochs": 4},
            "seed": {"like": "base", "seeds": [1]},
            "weights": {"like": "base", "weight_column": "standard_error", "weight_power": -2},
            "huber": {"like": "base", "loss": "huber"},
            "stack": {"model": "lightgbm", "oofs": "base"},
        },
        {
            "another seed, for scale": ("seed", "base"),
            "weights from standard_error": ("weights", "base"),
            "Huber loss": ("huber", "base"),
            "LightGBM on OOFs and statistics": ("stack", "base"),
        },
    ),
    "emotions": Contest(
        {
            "id": "ID",
            "text": "Tweet",
            "targets": {"emotions": {"kind": "multilabel", "metric": "jaccard", "columns": EMOTIONS.split()}},
        },
        {
            "base": MINILM | {"epochs": 3},
            "seed": {"like": "base", "seeds": [1]},
            "balanced": {"like": "base", "balance_classes": True},
            "focal": {"like": "base", "loss": "focal"},
            "extra": {"like": "base", "extra_data": "dev.csv"},
            "pseudo": {"like": "base", "pseudo_labels": "base", "unlabelled": "dev.csv"},
            "short": {"like": "base", "epochs": 1, "lr": 1e-4},
            "started": {"like": "short", "start_from": "extra"},
            # MiniLM has no masked-language-model head.
            "bert": {"model": "frozen", "backbone": "distilbert/distilbert-base-uncased", "layer": 5},
            "masked": {"like": "bert", "mlm_steps": 200},
        },
        {
            "another seed, for scale": ("seed", "base"),
            "class weights": ("balanced", "base"),
            "focal loss": ("focal", "base"),
            "dev as extra data": ("extra", "base"),
            "pseudo-labels on test and dev": ("pseudo", "base"),
            "one epoch, started from the member with extra data": ("started", "short"),
            "200 masked-language-model steps": ("masked", "bert"),
        },
    ),
}


def workspace(name: str, options: argparse.Namespace) -> Workspace:
    """The contest on a copy of its files, which `--rows` may shorten."""
    folder, contest = options.workdir / "input" / name, CONTESTS[name]
    folder.mkdir(parents=True, exist_ok=True)
    for file in (options.data / name).iterdir():
        if file.stem in ("train", "dev", "test"):
            table: pd.DataFrame = read_table(file, quotes=file.suffix == ".csv")
            table.iloc[:: 1 + len(table) // options.rows].to_csv(folder / f"{file.stem}.csv", index=False)
    members = {key: dict(settings) for key, settings in contest.members.items()}
    for settings in members.values():
        if options.backbone and "backbone" in settings:
            settings["backbone"] = options.backbone
    common = {"name": name, "files": {"train": "train.csv", "test": "test.csv"}, "folds": {"count": 3}}
    return Workspace(folder / "levers.toml", options.workdir, tables=common | contest.tables | {"members": members})


def measure(name: str, options: argparse.Namespace) -> list[tuple[str, ...]]:
    space = workspace(name, options)
    selection = space.select()
    failed = run_stages(space, selection, ["train"])
    study, lines = Study(Blend(space, selection, failed)), []
    metric = next(iter(space.data.targets.values())).metric
    for lever, (changed, plain) in CONTESTS[name].levers.items():
        found = study.compare(changed, plain)
        change = f"{found['difference']:+.4f} ({found['low']:+.4f} to {found['high']:+.4f})"
        lines.append((lever, f"{name}, {metric}", f"{found['b']:.4f}", f"{found['a']:.4f}", change))
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(CONTESTS), default=list(CONTESTS))
    parser.add_argument("--workdir", type=Path)
    parser.add_argument("--rows", type=int, default=10**9, help="At most so many of each file, to try the script.")
    parser.add_argument("--backbone", help="In place of every member's, to try the script.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.workdir = options.workdir or Path(scratch)
        lines = [line for name in options.only for line in measure(name, options)]
    console.table("Levers", ("lever", "contest", "without", "with", "change (95% interval)"), lines)


if __name__ == "__main__":
    main()
