"""What one small distilled model loses against a blend, and how much faster it predicts.

python benchmarks/distil.py --input DATA --workdir FOLDER      HaHackathon's `quick` blend, into a layer of RoBERTa-base
python benchmarks/distil.py --input DATA --workdir FOLDER --folds 8 --set epochs=6 --plain

Run the profile in FOLDER first. The student trains on the first few folds only, and is scored on their rows beside the
blend. The thresholds of both are cross-fitted. Each side then predicts the same rows from an empty layer cache,
in this process, loading its weights included.
"""

import argparse
import time
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from outfold import console
from outfold.backbones.backbone import open_backbone
from outfold.delivery.inference import Ensemble, from_submission
from outfold.ensemble.bootstrap import compare
from outfold.ensemble.crossfit import Problem
from outfold.runs import train
from outfold.runs.blend import Blend
from outfold.runs.job import Job
from outfold.runs.plan import Plan
from outfold.runs.preparing import ready_jobs
from outfold.runs.workspace import Workspace
from outfold.tasks.ragged import concatenate

STUDENT = {
    "model": "encoder",
    "backbone": "FacebookAI/roberta-base",
    "layers": [7, 8],
    "int8": True,
    "epochs": 3,
    "lr": 4e-4,
    "head_lr": 3e-4,
    "adversarial": 0.004,
    "loss_weights": {"humor_rating": 0.2, "humor_controversy": 0.1, "offense_rating": 0.3},
    "predict_folds": 1,
}


def fit(space: Workspace, name: str, profile: str, folds: int) -> list[Job]:
    plan = Plan(space, space.select(profile, [name]))
    if unfinished := [member for member, jobs in train.check(plan).items() if jobs and member != name]:
        raise SystemExit(f"Train {', '.join(unfinished)} first: outfold run {space.reference} --profile {profile}")
    with train.runner(plan, None) as run:
        return list(run(ready_jobs(plan, name, [job for job in plan.members[name].jobs if job.fold < folds], run)))


def losses(name: str, jobs: list[Job], blend: Blend) -> list[tuple[str, ...]]:
    rows, lines = np.concatenate([blend.rows.order[job.outputs["oof"].rows] for job in jobs]), []
    for target, task in blend.targets.items():
        values = concatenate([job.read(blend.space.models, "oof")[target] for job in jobs])
        scorer = blend.scorer(target).take(rows)
        answers = Problem(scorer, blend.folds[rows], {name: {target: values}}, np.arange(len(rows))).quick_answers(
            [name]
        )
        found = compare(scorer, answers, blend.held_out(target)[1][rows])
        change = f"{found['difference']:+.4f} ({found['low']:+.4f} to {found['high']:+.4f})"
        lines.append((name, f"{target}, {task.metric}", f"{found['b']:.4f}", f"{found['a']:.4f}", change))
    return lines


def alone(ensemble: Ensemble, job: Job) -> Ensemble:
    """The ensemble that a submission of this one model would have."""
    name = job.factory.name
    rules = {target: {"weights": {name: 1.0}} for target in ensemble.record["targets"]}
    record = ensemble.record | {"targets": rules, "members": {name: {"jobs": [job.folder]}}}
    return replace(ensemble, record=record, factories=[job.factory])


def seconds(ensemble: Ensemble, table: pd.DataFrame) -> float:
    open_backbone.cache_clear()
    started = time.perf_counter()
    replace(ensemble, cache=None).predict(table)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("competition", nargs="?", default="hahackathon")
    parser.add_argument("--profile", default="quick")
    parser.add_argument("--input", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path())
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--set", action="append", default=[], help="One of the student's settings, as in TOML.")
    parser.add_argument("--plain", action="store_true", help="Also train the student without its teachers.")
    options = parser.parse_args()
    space = Workspace(options.competition, options.workdir, options.input)
    settings = STUDENT | tomllib.loads("\n".join(options.set))
    students = {"distilled": settings | {"distil": options.profile}}
    if options.plain:
        students["undistilled"] = {key: own for key, own in settings.items() if key not in ("unlabelled", "distil")}
    blend, lines = Blend(space, space.select(options.profile)), []
    with space.exclusive():
        jobs = {
            name: fit(space.with_member(name, own), name, options.profile, options.folds)
            for name, own in students.items()
        }
    for name in students:
        lines += losses(name, jobs[name], blend)
    console.table(
        f"On {options.folds} folds", ("student", "target", "blend", "student", "change (95% interval)"), lines
    )
    ensemble, table = from_submission(space, options.profile, []), space.data.splits["test"].inputs
    fast, slow = seconds(alone(ensemble, jobs["distilled"][0]), table), seconds(ensemble, table)
    print(f"{len(table):,} rows: the blend {slow:.1f} s, the student {fast:.1f} s, {slow / fast:.1f} times as fast")


if __name__ == "__main__":
    main()
