"""Trees that read what other members say of a row's siblings."""

import numpy as np
import pandas as pd
import pytest
from helpers import member, predictions
from hypothesis import given
from hypothesis import strategies as st

from outfold.data.text import Text
from outfold.delivery import chunks
from outfold.members import siblings
from outfold.members.siblings import Neighbourhood, find_siblings

pytest.importorskip("lightgbm")

HEAD = """
name = "toy"
text = ["query", "answer"]
[files]
train = "train.csv"
test = "test.csv"
[folds]
count = 3
group = "query"
[targets.y]
kind = "regression"
metric = "pearson"
[members.noisy]
model = "linear"
numeric = "hint"
char_ngrams = 0
"""
TREES = {"model": "lightgbm", "oofs": "noisy", "rounds": 40, "lr": 0.2, "patience": 0, "text_statistics": False}


def candidates(queries, seed):
    """Each query has three topics of its own, with five answers on each. The hint is a topic's label and much noise."""
    random, count = np.random.default_rng(seed), 15 * queries
    topic = np.arange(count) // 5

    def word():
        return "".join(random.choice(list("abcdefghijklmnopqrstuvwxyz"), 7))

    asked, topics, y = [word() for _ in range(queries)], [word() for _ in range(3 * queries)], random.normal(size=count)
    table = pd.DataFrame(
        {"query": np.repeat(asked, 15), "answer": [f"{topics[own]} {word()}" + " ." * (own % 2) for own in topic]}
    )
    table = table.assign(y=y[topic], hint=y[topic] + random.normal(0, 1.2, count))
    return table.sample(frac=1, random_state=seed, ignore_index=True).rename_axis("id").reset_index()


def write(project, members, head=HEAD):
    project.save("train.csv", candidates(80, 0))
    project.save("test.csv", candidates(4, 1).drop(columns="y"))
    project.configure(members, head)


def texts_of(queries, answers):
    texts = [Text(parts) for parts in zip(queries, answers, strict=True)]
    for text in texts:
        text.columns = {"query": text.parts[0]}
    return texts


def test_like_siblings_cancel_each_others_noise(project):
    write(project, member("alone", **TREES) + member("trees", **TREES, siblings="query"))
    project.run("train")
    alone, together = (project.oof(name)["pred_y"].corr(project.oof(name)["y"]) for name in ("alone", "trees"))
    assert together > alone + 0.05


def test_predict_keeps_siblings_in_one_chunk(project, checkpoint, monkeypatch, untried):
    trees = member("trees", **TREES, siblings="query", backbone=checkpoint(), components=2)
    write(project, trees + '[profiles]\nquick = ["trees"]')
    project.run()
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 1000)  # Five rows.
    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")
    pd.testing.assert_frame_equal(project.table("again.csv"), project.table("submissions/toy-quick.csv"), atol=1e-5)
    project.save("one.csv", project.table("test.csv")[:1])
    project.run("predict", project.root / "one.csv", "--output", project.root / "one-said.csv")
    assert np.isfinite(project.table("one-said.csv")["y"]).all()


def test_siblings_cannot_read_back_the_means_of_held_out_groups(project):
    """The labels are a random number for each query, which nothing predicts."""
    random, table = np.random.default_rng(0), candidates(6, 0)
    y = random.normal(size=6)[pd.factorize(table["query"])[0]]
    write(project, member("trees", **TREES, siblings="query", leaf_rows=3))
    project.save("train.csv", table.assign(y=y, hint=random.normal(size=len(y))))
    project.run("train")
    errors = predictions(project.oof("trees"))[:, 0] - project.oof("trees")["y"]
    assert np.sqrt(np.mean(errors**2)) > 0.98 * y.std()


@pytest.mark.parametrize("folds", ["", 'group = "answer"', 'group = "query"\ntime = "id"'])
def test_siblings_in_different_folds_are_refused(project, folds):
    write(project, member("trees", **TREES, siblings="query"), HEAD.replace('group = "query"', folds))
    assert 'set group = "query"' in project.refusal()


def test_the_shared_text_does_not_make_siblings_alike():
    texts = texts_of(["big cat", "big cat", "Dog", "big cat", "", ""], ["lion", "Lion", "lion", "ox", "a", "a"])
    found = find_siblings(texts, "query", None)
    assert [own.others.tolist() for own in found] == [[1, 3], [0, 3], [], [0, 1], [], []]
    np.testing.assert_allclose(found[0].likeness[:, 0], [1, 0], atol=1e-6)


def test_a_large_group_is_compared_in_parts(monkeypatch):
    monkeypatch.setattr(siblings, "MOST_SIBLINGS", 4)
    assert [len(own.others) for own in find_siblings(texts_of("q" * 9, "abcdefghi"), "query", None)] == [2] * 9


@given(st.lists(st.tuples(st.sampled_from(["", "a", "b"]), st.text(max_size=8), st.floats(-9, 9)), min_size=1))
def test_a_shift_of_a_groups_predictions_changes_no_feature(rows):
    queries, answers, said = zip(*rows, strict=True)
    near = Neighbourhood(find_siblings(texts_of(queries, answers), "query", None)[::2])
    said, is_shifted = np.array(said)[::2, None], np.array(queries)[::2, None] == "a"
    assert np.isfinite(near.standing()).all()
    np.testing.assert_allclose(near.opinions(said + 3 * is_shifted), near.opinions(said), atol=1e-5, equal_nan=False)
