"""outfold beside its peers: the table of docs/speed.md, in one run on an idle machine.

python benchmarks/speed.py --input input                  the whole table
python benchmarks/speed.py --input input --only whole     one row
python benchmarks/speed.py --random-weights               no network and no data; the scores then mean nothing

A time is that of a whole process, from its imports to its predictions, unless the row says otherwise. The peers train
one fold of one target, and their time for more is scaled from their training alone.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import made_up
import pandas as pd
from sklearn.metrics import f1_score, roc_auc_score

from outfold import console
from outfold.backbones.hub import locate

BACKBONE, FOLDS = "FacebookAI/roberta-base", 8
TARGETS = ["is_humor", "humor_rating", "humor_controversy", "offense_rating"]


class Side(NamedTuple):
    seconds: float
    scores: str = ""


def run(*command):
    """The seconds that a Python process takes."""

    def clock():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) if options.cpu_time else time.perf_counter()

    started = clock()
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return clock() - started


def outfold(command, *arguments):
    return run("-m", "outfold", command, folder / "text.toml", *arguments, "--input", folder, "--workdir", folder)


@cache
def work(name, *arguments):
    """The results of a piece of speed_work.py, with the seconds of its process."""
    seconds = run(Path(__file__).with_name("speed_work.py"), name, folder, *arguments)
    console.note(f"{name}: {seconds:.1f} s")
    return json.loads((folder / f"{name}.json").read_text()) | {"seconds": seconds}


def scores(probabilities):
    truth, probabilities = dev["is_humor"], pd.Series(probabilities)
    return f"{f1_score(truth, probabilities > 0.5):.3f}, {roc_auc_score(truth, probabilities):.3f}"


def one_fold(name):
    return Side(work(name)["seconds"], scores(work(name)["probabilities"]))


@cache
def all_folds(member):
    """`outfold train` from an empty cache, with the scores of fold 0's model."""
    seconds = outfold("train", "--members", member)
    console.note(f"{member}: {seconds:.1f} s")
    said = pd.read_parquet(next(folder.glob(f"models/hahackathon/{member}/fold0*/test-*.parquet"))).set_index("id")
    shutil.rmtree(folder / "models/.cache")  # Or the next piece would find its frozen layers done.
    return Side(seconds, scores(said.loc[dev["id"].astype(str), "pred_is_humor"].to_numpy()))


def whole():
    yield "train all layers, one fold", "tuned Trainer", one_fold("trainer"), one_fold("whole")


def simple():
    if find_spec("simpletransformers"):
        seconds = work("simple", options.simple_rows)["training"] * len(train) * (1 - 1 / FOLDS) / options.simple_rows
        yield "train all layers, one fold", "simpletransformers, scaled", Side(seconds), one_fold("whole")


def cached():
    peer, models = one_fold("trainer"), train[TARGETS].notna().mean().sum()
    seconds, title = FOLDS * work("trainer")["training"], f"{FOLDS} folds, cached layers, all targets"
    yield title, "tuned Trainer, one target", Side(seconds, peer.scores), all_folds("cached")
    yield title, "tuned Trainer, one model a target", Side(models * seconds, peer.scores), all_folds("cached")


def int8():
    if "CPU" in work("hardware")["device"]:
        yield "the cached member with int8", "outfold without it", all_folds("cached"), all_folds("int8")


def predict():
    all_folds("cached")
    outfold("submit", "--members", "cached")
    seconds = outfold("predict", folder / "hahackathon/test.csv", "--output", folder / "out.csv", "--members", "cached")
    peer = Side(FOLDS * work("trainer")["predicting"])
    yield f"predict {len(dev):,} rows with {FOLDS} fold models", "tuned Trainer's, in turn", peer, Side(seconds)


def kkt():
    if options.input and not options.random_weights:
        batch_size = 2 if "CPU" in work("hardware")["device"] else 16
        write_toml("kkt", 'extends = "dream"', one={"like": "albert-base-kkt", "epochs": 1, "batch_size": batch_size})
        times = work("kkt", options.input.absolute(), options.questions)
        title = f"KKT on ALBERT-base, {options.questions} questions, training alone"
        yield title, "the same model padded to 512", Side(times["padded"]), Side(times["packed"])


def write_toml(name, head, **members):
    lines = [head]
    for member, settings in members.items():
        lines += [f"[members.{member}]", *(f"{key} = {json.dumps(value)}" for key, value in settings.items())]
    (folder / f"{name}.toml").write_text("\n".join(lines))


def read_tables():
    """HaHackathon's rows or, without `--input`, rows made of the bundled sample's words."""
    if options.input:
        train, dev = (pd.read_csv(options.input / f"hahackathon/{name}.csv") for name in ("train", "dev"))
        return train.sample(options.rows, random_state=0), dev[: options.scored]
    table = made_up.jokes(options.rows + options.scored)
    return table[: options.rows], table[options.rows :]


def set_up():
    (folder / "hahackathon").mkdir()
    train.to_csv(folder / "hahackathon/train.csv", index=False)
    dev[["id", "text"]].to_csv(folder / "hahackathon/test.csv", index=False)
    if options.random_weights:
        made_up.checkpoint(BACKBONE, train["text"], folder / BACKBONE)
    backbone = str(locate(BACKBONE, folder))
    like_peers = {"backbone": backbone, "epochs": options.epochs, "targets": ["is_humor"]}
    write_toml(
        "text",
        'extends = "hahackathon"\nfiles.dev = ""',
        whole={"model": "encoder"} | like_peers,
        simple={"model": "simpletransformers"} | like_peers,
        cached={"model": "encoder", "backbone": backbone, "layers": [8, 9], "epochs": 3, "lr": 5e-4},
        int8={"like": "cached", "int8": True},
    )
    outfold("folds")
    work("hardware")


PARTS = {part.__name__: part for part in (whole, simple, cached, int8, predict, kkt)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--input", type=Path, help="holds hahackathon/ and, for the KKT row, dream/ and conceptnet/")
parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
parser.add_argument("--rows", type=int, default=4000, help="of HaHackathon's training file")
parser.add_argument("--scored", type=int, default=1000, help="dev rows to predict and score")
parser.add_argument("--simple-rows", type=int, default=96, help="for simpletransformers, which pads all to one length")
parser.add_argument("--epochs", type=int, default=1, help="when all layers train")
parser.add_argument("--questions", type=int, default=8, help="of DREAM's training file")
parser.add_argument("--random-weights", action="store_true", help="of RoBERTa-base's shape; leaves out the KKT row")
parser.add_argument(
    "--cpu-time", action="store_true", help="count processes' CPU seconds, for `whole` on a busy machine"
)
parser.add_argument("--json", type=Path, help="also write the times to this file")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    folder, (train, dev) = Path(scratch), read_tables()
    set_up()
    rows = [row for name in options.only for row in PARTS[name]()]
    machine = {key: value for key, value in work("hardware").items() if key != "seconds"}
if options.json:
    timed = [(title, name, peer.seconds, ours.seconds, peer.seconds / ours.seconds) for title, name, peer, ours in rows]
    table = pd.DataFrame(timed, columns=["work", "peer", "peer's seconds", "outfold's seconds", "ratio"])
    options.json.write_text(json.dumps({"rows": table.round(2).to_dict("records")}))
print(f"{' '.join(sys.argv)}\n{machine}. Scores are humor F1 and AUC.\n")
print(
    "| work | peer | peer's seconds | peer's scores | outfold's seconds | outfold's scores | ratio |\n"
    + "|---" * 7
    + "|"
)
for title, name, peer, ours in rows:
    cells = title, name, f"{peer.seconds:,.1f}", peer.scores, f"{ours.seconds:,.1f}", ours.scores
    print(f"| {' | '.join(cells)} | {peer.seconds / ours.seconds:.2f}x |")
