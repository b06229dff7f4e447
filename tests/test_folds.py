import numpy as np
import pandas as pd
from helpers import HEAD, LINEAR
from hypothesis import given
from hypothesis import strategies as st

from outfold.data.folds import assign


@given(st.integers(0, 10_000), st.integers(2, 8), st.integers(1, 5))
def test_folds_are_even_and_stratified(seed, count, classes):
    strata = np.random.default_rng(seed).integers(classes, size=200)
    folds = assign(strata, np.arange(200), count, seed)
    table = pd.crosstab(strata, folds).to_numpy()
    assert np.ptp(table, axis=1).max() <= 1
    assert np.ptp(table.sum(0)) <= 1


@given(st.integers(0, 10_000), st.integers(2, 6))
def test_a_group_is_never_split_and_no_fold_is_empty(seed, count):
    random = np.random.default_rng(seed)
    groups = pd.factorize(np.append(random.integers(12, size=80) ** 2 // 9, range(count)))[0]
    folds = assign(random.integers(3, size=len(groups)), groups, count, seed)
    assert pd.Series(folds).groupby(groups).nunique().max() == 1
    assert set(folds) == set(range(count))


def test_duplicates_and_groups_chain_together(project):
    train = project.table("train.csv").assign(author=np.arange(90) // 2)
    for row in range(0, 40, 4):
        train.loc[row + 2, "text"] = train.loc[row, "text"].upper() + "!"
    project.save("train.csv", train)
    project.configure(LINEAR, HEAD.replace("count = 3", 'count = 3\ngroup = "author"'))
    project.run("folds")
    folds = project.table("folds/toy.csv")["fold"]
    assert folds[:40].groupby(np.arange(40) // 4).nunique().max() == 1


def test_the_file_outlives_labels_and_order_but_not_settings(project):
    project.run("folds")
    before = project.table("folds/toy.csv")
    project.save("train.csv", project.table("train.csv").assign(liked=lambda table: 1 - table["liked"])[::-1])
    project.run("folds")
    assert project.table("folds/toy.csv").equals(before)
    project.configure(LINEAR, HEAD.replace("count = 3", "count = 4"))
    project.run("folds")
    assert project.table("folds/toy.csv")["fold"].max() == 3
    assert pd.read_csv(next(project.root.glob("folds/history/*/toy.csv"))).equals(before)


def test_a_users_own_folds_are_used_unless_they_leak(project):
    project.save("folds/toy.csv", project.table("train.csv")[["id"]].assign(fold=np.arange(90) % 3))
    project.run("train")
    assert list(project.oof("tfidf")["fold"]) == [0, 1, 2] * 30
    project.edit("train.csv", 1, "text", project.table("train.csv")["text"][0])
    assert "another fold" in project.refusal()
