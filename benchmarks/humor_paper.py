"""Rows of the humor paper's Tables 3 and 4, each trained at full length and scored on fold 0.

python benchmarks/humor_paper.py --input input --workers 6                  Table 3, for a GPU
python benchmarks/humor_paper.py --input input --members roberta-base       a row of Table 4

Trained rows are kept in the work folder, so a second command trains only what is missing.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import tomlkit
from sklearn.metrics import accuracy_score, f1_score, precision_score, recall_score, roc_curve

from outfold import console
from outfold.runs import train
from outfold.runs.workspace import Workspace
from outfold.workflows.experiments.variants import make_variant, rows_of, train_missing

PAPERS_THRESHOLD = 0.233357
# Table 4's settings, with simpletransformers' defaults where it is silent. The encoder does the same work sooner.
_TABLE_4 = {"model": "encoder", "targets": ["is_humor"], "pooling": "cls", "train_embeddings": True, "dropout": 0.1}
_TABLE_4 |= {"epochs": 3, "batch_size": 32, "lr": 4e-5, "head_lr": 4e-5, "max_length": 128}
_TABLE_4 |= {"warmup": 0.06, "weight_decay": 0}
# Each row's settings, and its F1 in the paper.
ROWS = {
    "raw": ({"like": "bilstm-raw"}, 0.8872),
    "stopwords": ({"like": "bilstm-stopwords"}, 0.8813),
    "ekphrasis": ({"like": "bilstm-ekphrasis"}, 0.8974),
    "spelling": ({"like": "bilstm-spelling"}, 0.9028),
    "sgd": ({"like": "bilstm-sgd"}, 0.9035),
    "sgd-fast": ({"like": "bilstm-sgd-fast"}, None),
    "bert-base": (_TABLE_4 | {"backbone": "google-bert/bert-base-cased"}, 0.9545),
    "roberta-base": (_TABLE_4 | {"backbone": "FacebookAI/roberta-base"}, 0.9588),
}
TABLE_3 = [name for name, (settings, _) in ROWS.items() if "like" in settings]


def table_row(options: argparse.Namespace, name: str) -> list[str]:
    """Each row is a competition of its own, so that several can train at once."""
    settings, published = ROWS[name]
    toml = options.workdir / "models" / f"humor-{name}.toml"
    toml.parent.mkdir(parents=True, exist_ok=True)
    tables = {"extends": "hahackathon", "name": toml.stem, "members": {"one": settings}}
    tables["profiles"] = {"one": ["one", "tfidf"]}  # A profile must cover every target. Only the first is trained.
    toml.write_text(tomlkit.dumps(tables))
    space = Workspace(toml, options.workdir, options.input)
    selection = space.select("one")
    variant = make_variant(space, selection, "one", {})
    with train.runner(variant.plan, None) as run:
        train_missing(run, [variant], [0])
    truth, chances = (
        space.data.train.labels["is_humor"][rows_of(space, selection, [0])],
        variant.values([0])["is_humor"],
    )
    false_alarms, hits, thresholds = roc_curve(truth, chances)
    figures = [score(truth, chances > 0.5) for score in (accuracy_score, precision_score, recall_score, f1_score)]
    figures += [published, thresholds[(hits - false_alarms).argmax()], f1_score(truth, chances > PAPERS_THRESHOLD)]
    return [name, *("" if figure is None else f"{figure:.3f}" for figure in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--input", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path())
    parser.add_argument("--members", nargs="+", choices=ROWS, default=TABLE_3)
    parser.add_argument("--workers", type=int, default=1, help="rows at once; one does not fill a large GPU")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        rows = list(pool.map(partial(table_row, options), options.members))
    header = ("row", "accuracy", "precision", "recall", "F1", "the paper's F1", "ROC threshold", "F1 at 0.233")
    console.table("Humor on fold 0, at a threshold of 0.5", header, rows)


if __name__ == "__main__":
    main()
