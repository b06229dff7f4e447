"""Store this release's folds, OOFs and models of each built-in sort, for the tests of all later releases to open.

python tests/store_release.py       once for each release; commit tests/stored/<version>
"""

import os
import shutil
from pathlib import Path

os.environ["OUTFOLD_PRECISION"] = "float32"

import test_siblings
from helpers import Project, make_checkpoint, member
from kinds import EXAMPLES, rows

import outfold
from outfold.workflows import pipeline

STORED = Path(__file__).parent / "stored" / outfold.__version__
BERT = {"backbone": "../bert", "max_length": 32}
NET = member("net", model="encoder", layers=[2, 3], epochs=1, lr=0.01, **BERT)
TREES = {"oofs": ["tfidf", "net"], "rounds": 3, "leaf_rows": 5}
# By folder: the example's name in kinds.py, and its members beside the linear one and the encoder.
COMPETITIONS = {
    "rows": (
        "set columns",
        {
            "frozen": {"model": "frozen", **BERT},
            "llm": {"model": "decoder", "backbone": "../llama", "layers": [2, 3], "lora": 2, "epochs": 1},
            "trees": {"model": "lightgbm", "patience": 0, **TREES},
        },
    ),
    "choice": ("choice", {"options": {"model": "choice_linear"}}),
    "span": ("substring", {"edges": {"model": "span_trees", **TREES}}),
    "tags": ("tags", {}),
}


def write_example(project, example, more):
    # Pinned weights put every member into the submission, so that predicting opens all their models.
    weights = ", ".join(f"{name} = 1" for name in ("tfidf", "net", *more))
    profile = f"[profiles.quick]\nmembers = {['tfidf', 'net', *more]}\nweights.{example.target} = {{ {weights} }}\n"
    members = member("tfidf", model="linear") + NET + "".join(member(name, **keys) for name, keys in more.items())
    example.write(project, members + profile, rows(36))


def write_pairs(project):
    project.save("train.csv", test_siblings.candidates(6, 0))
    project.save("test.csv", test_siblings.candidates(1, 1).drop(columns="y"))
    trees = member("trees", **test_siblings.TREES | {"rounds": 5, "leaf_rows": 5}, siblings="query")
    project.configure(trees + '[profiles]\nquick = ["trees"]', test_siblings.HEAD)


def store(name, write, *arguments):
    project = Project(STORED / name, capfd=None)
    write(project, *arguments)
    project.toml.write_text(project.toml.read_text().replace("count = 3", "count = 2"))
    os.chdir(project.root)  # The records then hold no path of this machine.
    pipeline.run([project.toml.name], pipeline.Options(), ("train", "blend", "submit"))
    shutil.rmtree("models/.cache")
    for unused in ("dev.csv", "gold.csv", *Path().rglob("*.lock")):
        Path(unused).unlink(missing_ok=True)


if __name__ == "__main__":
    STORED.mkdir()
    for kind in ("bert", "llama"):
        make_checkpoint(kind, STORED / kind)
    for name, (example, more) in COMPETITIONS.items():
        store(name, write_example, EXAMPLES[example], more)
    store("pairs", write_pairs)
