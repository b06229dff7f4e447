"""Six contests from their bare files, and AutoGluon beside outfold on two of them: the tables of docs/contests.md.

python benchmarks/contests.py DATA                          all six, 45 minutes each
python benchmarks/contests.py DATA --only patent --budget 10m --entries submissions
python benchmarks/contests.py DATA --autogluon PYTHON       also the comparison, with that environment's interpreter
python benchmarks/contests.py DATA --autogluon PYTHON --compare-only

DATA holds a folder for each contest. Every run starts with an empty work folder, so no cache is carried over.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from outfold import console
from outfold.init.planning import parse_budget
from outfold.init.recipes import BACKBONES
from outfold.init.traits import family_of
from outfold.runs.workspace import Workspace
from outfold.workflows import starting

METRICS = {
    "commonlit": "rmse",
    "patent": "pearson",
    "emotions": "jaccard",
    "tweet-spans": "word_jaccard",
    "wnut17": "entity_f1",
    "science-exam": "map@3",
}
COMPARED = ("commonlit", "patent")


class Run(NamedTuple):
    space: Workspace
    minutes: float
    gigabytes: float

    def file(self, suffix):
        return self.space.submission(self.space.select(), suffix)


def measured(*command):
    """The minutes and the peak gigabytes of a command."""
    started, process = time.perf_counter(), subprocess.Popen(list(map(str, command)))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return (time.perf_counter() - started) / 60, usage.ru_maxrss / 1e6


def run_outfold(folder, budget, workdir):
    shutil.rmtree(workdir, ignore_errors=True)
    arguments = ["--metric", METRICS[folder.name], "--budget", budget, "--workdir", workdir]
    spent = measured(sys.executable, "-m", "outfold", "run", folder, *arguments)
    shutil.rmtree(workdir / "models" / ".cache", ignore_errors=True)
    return Run(Workspace(workdir / "input" / folder.name / "competition.toml", workdir), *spent)


def result_row(run):
    (summary,) = json.loads(run.file(".json").read_text())["targets"].values()
    interval = " to ".join(f"{end:.3f}" for end in summary["interval"])
    dev = "" if summary["dev"] is None else f"{summary['dev']:.3f}"
    spent = f"{run.minutes:.1f}", f"{run.gigabytes:.1f}"
    return (
        run.space.name,
        summary["metric"],
        f"{summary['cv']:.3f}",
        interval,
        dev,
        *spent,
        ", ".join(summary["members"]),
    )


def write_entry(run, folder):
    """The submission without any text of the data: spans as offsets, and tags without their words."""
    name, space = run.space.name, run.space
    if name == "wnut17":
        lines = run.file(".conll").read_text(encoding="utf-8").split("\n")
        (folder / f"{name}.txt").write_text("\n".join(line.rpartition("\t")[2] for line in lines))
    elif name == "tweet-spans":
        table, test = pd.read_csv(run.file(".csv"), dtype=str, keep_default_na=False), space.data.splits["test"]
        texts = dict(zip(test.ids, test.first_texts, strict=True))
        starts = [texts[row].index(span) for row, span in table.to_numpy()]
        offsets = table[["textID"]].assign(start=starts, end=starts + table["selected_text"].str.len())
        offsets.to_csv(folder / f"{name}.csv", index=False)
    else:
        shutil.copyfile(run.file(".csv"), folder / f"{name}.csv")


def compare(contest, options, scratch):
    """Both systems learn from four of the contest's folds, and are scored on the fifth, which neither sees."""
    (toml,) = starting.competitions_in([str(contest)], starting.Hints(METRICS[contest.name]), scratch / "folds")
    space, seconds = Workspace(toml, scratch / "folds"), parse_budget(options.budget)
    (task,) = space.data.targets.values()
    train, held, folder = space.data.train, space.folds == 0, scratch / "held-out" / space.name
    folder.mkdir(parents=True, exist_ok=True)
    columns = list(space.data.splits["test"].table)
    train.table[~held].to_csv(folder / "train.csv", index=False)
    train.table[held][columns].to_csv(folder / "test.csv", index=False)
    train.table[held][[space.competition.id]].assign(**{task.name: 0.0}).to_csv(
        folder / "sample_submission.csv", index=False
    )

    def row(system, minutes, path):
        score = task.score(train.labels[task.name][held], pd.read_csv(path)[task.name].to_numpy(), train.inputs[held])
        return space.name, system, f"{minutes:.1f}", f"{task.metric} {score:.3f}"

    for share in options.shares:
        own = run_outfold(folder, f"{share * seconds:.0f}s", scratch / f"{space.name}-{share}")
        yield row("outfold", own.minutes, own.file(".csv"))
    # The peer trains every layer and warms up for two epochs. On two cores only the smallest backbone gets that far.
    for backbone in options.peer_backbone or BACKBONES[family_of(space.data)][-1:]:
        script, output = Path(__file__).with_name("contests_autogluon.py"), scratch / "autogluon.csv"
        arguments = [folder, task.name, task.metric, backbone, seconds, output, *space.competition.text]
        yield row(f"AutoGluon, {backbone}", measured(options.autogluon, script, *arguments)[0], output)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--budget", default="45m")
    parser.add_argument("--only", default=",".join(METRICS), help="A,B: these contests only.")
    parser.add_argument("--workdir", type=Path, help="Keep each contest's work folder here, in place of the last one.")
    parser.add_argument("--entries", type=Path, help="Write each entry into this folder.")
    parser.add_argument("--autogluon", metavar="PYTHON", help="An interpreter that has autogluon.multimodal.")
    parser.add_argument("--peer-backbone", action="append", help="For AutoGluon, with the whole budget for each.")
    parser.add_argument("--shares", type=float, nargs="+", default=[1, 0.25], help="Of the budget, for outfold's side.")
    parser.add_argument("--compare-only", action="store_true", help="Make only the comparison with AutoGluon.")
    options, results, comparisons = parser.parse_args(), [], []
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.workdir or Path(temporary)).absolute()
        for name in options.only.split(","):
            if not options.compare_only:
                run = run_outfold(options.data / name, options.budget, scratch / name)
                results.append(result_row(run))
                if options.entries:
                    write_entry(run, options.entries)
            if options.autogluon and name in COMPARED:
                comparisons += compare(options.data / name, options, scratch)
    header = ("contest", "metric", "cv", "95% interval", "dev", "minutes", "GB", "members")
    if results:
        console.table(f"--budget {options.budget}", header, results)
    if comparisons:
        console.table("On a held-out fold", ("contest", "system", "minutes", "score"), comparisons)


if __name__ == "__main__":
    main()
