"""On labels that nothing can predict, the mean cv is no better than chance, whichever way the labels travel."""

import numpy as np
import pandas as pd
import pytest
from helpers import FILLER, make_task, member, scorer_of
from hypothesis import given, settings
from hypothesis import strategies as st

from outfold.config import Profile
from outfold.ensemble.crossfit import Problem
from outfold.runs import train
from outfold.runs.blend import Blend
from outfold.runs.plan import Plan
from outfold.runs.workspace import Workspace

HEAD = """
name = "toy"
text = "text"
[files]
train = "train.csv"
dev = "dev.csv"
test = "test.csv"
[folds]
count = 3
group = "group"
[targets.y]
kind = "regression"
metric = "rmse"
"""
MEMBERS = member("words", model="linear", char_ngrams=0, alpha=0.1) + member("mean", like="words", alpha=30)


def noise(seed, groups, copies):
    """Texts and labels with no link. A group shares a level, and the copies of a text, some edited, share its label."""
    random, count = np.random.default_rng(seed), 180 // copies
    group = np.arange(count) % groups
    table = pd.DataFrame({"group": group, "y": random.normal(size=groups)[group] + random.normal(size=count)})
    table["text"] = [" ".join(random.choice(FILLER, 24)) for _ in range(count)]
    edits = [table, table.assign(text=table["text"].str.upper() + "!"), table.assign(text=table["text"] + " too")]
    # With many groups, only the texts tie the copies together.
    parts = [own.assign(group=own["group"] + place * count * (groups > 20)) for place, own in enumerate(edits[:copies])]
    return pd.concat(parts, ignore_index=True).rename_axis("id").reset_index()


def share_of_chance(project, table, members, profile):
    """The blend's cv RMSE over that of the labels' own mean. Below 1 is better than chance."""
    project.save("train.csv", table)
    project.save("dev.csv", table[::2].assign(group=-1))  # It mirrors the training rows.
    project.save("test.csv", table[1::2][["id", "text"]])  # So do the rows that get pseudo-labels.
    project.configure(members + "[profiles.quick]\n" + profile, HEAD)
    space = Workspace(project.toml, project.root / str(len(list(project.root.iterdir()))))
    space.store_folds()
    plan = Plan(space, space.select())
    assert not train.train(plan, train.check(plan))
    blend = Blend(space, plan.selection)
    problem = blend.problem("y")
    return problem.scorer.score(problem.apply(problem.fold_rules(plan.selection.profile))[1]) / table["y"].std(ddof=0)


@pytest.mark.parametrize(("groups", "copies"), [(3, 1), (5, 2), (12, 1), (60, 3)])
@pytest.mark.parametrize("protocol", ["folds", "folds+dev"])
def test_cv_is_no_better_than_chance(project, groups, copies, protocol):
    profile = f'members = ["words", "mean"]\nprotocol = "{protocol}"'
    shares = [share_of_chance(project, noise(seed, groups, copies), MEMBERS, profile) for seed in range(3)]
    assert np.mean(shares) > 0.98


@pytest.mark.parametrize(("groups", "copies"), [(3, 1), (60, 3)])
def test_pseudo_labels_carry_no_label_to_its_own_fold(project, checkpoint, groups, copies):
    student = {"backbone": checkpoint(), "layers": [2, 3], "lr": 1e-2, "head_lr": 1e-2, "epochs": 4}
    members = MEMBERS + member("student", model="encoder", pseudo_labels=["words", "mean"], **student)
    tables = (noise(seed, groups, copies) for seed in range(2))
    assert np.mean([share_of_chance(project, table, members, 'members = ["student"]') for table in tables]) > 0.98


@settings(max_examples=5)
@given(st.integers(3, 12), st.integers(0, 10_000))
def test_the_stacker_cannot_read_a_folds_mean_from_the_other_folds(count, seed):
    """Each fold is one group. Its members predict the other folds' mean, which is high just where its own is low."""
    random, folds, shares = np.random.default_rng(seed), np.arange(600) % min(count, 5), []
    for _ in range(2):
        truth = random.normal(size=count)[np.arange(600) % count] * 2 + random.normal(size=5)[folds]
        means = np.array([truth[folds != fold].mean() for fold in folds])
        members = {name: {"y": means + random.normal(0, spread, 600)} for name, spread in (("a", 1e-3), ("b", 1e-2))}
        problem = Problem(scorer_of(make_task("regression", "rmse"), truth), folds, members, np.arange(600))
        shares.append(problem.scorer.score(problem.apply(problem.fold_rules(Profile(members=["a"])))[1]) / truth.std())
    assert np.mean(shares) > 0.98
