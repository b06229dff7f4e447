"""Members side by side on one fold, each with a paired 95% interval against the first.

A member with pseudo-labels needs its teachers trained first, by outfold train.

python benchmarks/one_fold.py benchmarks/dream-ablation.toml --profile ablation --input DATA
"""

import argparse
import time
from dataclasses import replace

import numpy as np

from outfold import console
from outfold.ensemble.bootstrap import interval, resampled_scores
from outfold.runs.job import Features, execute
from outfold.runs.plan import Plan
from outfold.runs.pseudo import with_pseudo_labels
from outfold.runs.workspace import Workspace
from outfold.tasks import metrics

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("competition")
parser.add_argument("--profile", required=True)
parser.add_argument("--fold", type=int, default=0)
parser.add_argument("--input")
parser.add_argument("--workdir", default=".")
options = parser.parse_args()

space = Workspace(options.competition, options.workdir, options.input)
plan = Plan(space, space.select(options.profile))
plan.require_all()
features, found, seconds = Features(space.cache), {}, {}
for name in plan.selection.profile.members:
    jobs = [
        replace(job, outputs={"oof": job.outputs["oof"]})
        for job in with_pseudo_labels(plan, name)
        if job.fold == options.fold
    ]
    started = time.perf_counter()
    for job in jobs:
        execute(job, plan.splits, space.models, features)
    found[name], seconds[name] = [job.read(space.models, "oof") for job in jobs], time.perf_counter() - started
    rows = space.data.train.order[jobs[0].outputs["oof"].rows]

for name, target in space.data.targets.items():
    truth = space.data.train.labels[name][rows]
    answers = {
        member: metrics.decide(target, np.mean([its[name] for its in seeds], 0))
        for member, seeds in found.items()
        if name in seeds[0]
    }
    draws = resampled_scores(target, truth, space.groups_of("train")[rows], *answers.values())
    also = ("accuracy", "precision", "recall") if target.kind == "binary" else ()
    table = [
        (
            member,
            *(f"{metrics.score(target, truth, said, metric):.4f}" for metric in (target.metric, *also)),
            "{:+.4f} to {:+.4f}".format(*interval(draws[:, i] - draws[:, 0])),
            f"{seconds[member]:.0f}",
        )
        for i, (member, said) in enumerate(answers.items())
    ]
    console.table(f"{name}, fold {options.fold}", ("", target.metric, *also, "against the first", "seconds"), table)
