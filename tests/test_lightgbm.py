import json

import numpy as np
import pandas as pd
import pytest
from helpers import HEAD, LINEAR, member, predictions, reviews
from hypothesis import given
from hypothesis import strategies as st

from outfold.data.text_statistics import text_statistics

pytest.importorskip("lightgbm")


def trees(name="trees", **settings):
    return member(name, **{"model": "lightgbm", "leaf_rows": 3, "rounds": 30, "lr": 0.2, "patience": 0} | settings)


def add_columns(project):
    """Columns that give the labels away, with gaps, and a category that only the test file has."""
    for name, seed, prefix, count in (("train", 0, "r", 90), ("dev", 1, "d", 24), ("test", 2, "t", 20)):
        table = reviews(count, seed, prefix)
        table = table.assign(price=table["stars"] * 10, shop=table["mood"].str.upper(), text="w1 " + table["text"])
        table.loc[0, "shop"] = name
        project.save(f"{name}.csv", table.drop(columns=["liked", "stars", "mood"] if name == "test" else []))


def assert_predict_repeats_the_submission(project, profile="quick"):
    shuffled = project.table("test.csv").sample(frac=1, random_state=0)
    project.save("new.csv", shuffled)
    project.run("predict", project.root / "new.csv", "--output", project.root / "again.csv", "--profile", profile)
    again = project.table("again.csv").sort_values("id", ignore_index=True)
    pd.testing.assert_frame_equal(again, project.table(f"submissions/toy-{profile}.csv"), atol=1e-5)


@given(st.lists(st.text(max_size=30), min_size=1, max_size=3))
def test_any_texts_have_finite_statistics_of_one_length(parts):
    assert np.isfinite(statistics := text_statistics(parts)).all()
    assert len(statistics) == len(text_statistics([""] * len(parts)))


def test_it_learns_each_head_from_columns_and_stores_no_pickle(project):
    add_columns(project)
    project.configure(trees(numeric="price", categorical="shop", text_statistics=False))
    project.run()
    scores = {name: summary["cv"] for name, summary in project.summary()["targets"].items()}
    assert scores["mood"] > 0.95 and scores["stars"] < 0.3 and scores["liked"] > 0.75
    np.testing.assert_allclose(project.oof("trees").filter(like="pred_mood").sum(axis=1), 1)
    stored = {file.suffix for file in project.root.glob("models/toy/trees/*/*")}
    assert stored == {".json", ".safetensors", ".parquet"}
    assert_predict_repeats_the_submission(project)


def test_it_learns_soft_labels_and_heeds_row_weights(project):
    table = reviews(90).assign(liked=np.tile([0.2, 0.9], 45), worth=np.tile([1, 0], 45), same=1)
    project.save("train.csv", table)
    project.save("test.csv", project.table("test.csv").assign(same=1))
    head = HEAD.partition("[targets.stars]")[0].replace("f1", "log_loss").replace('dev = "dev.csv"', "")
    blind = {"numeric": "same", "text_statistics": False, "patience": 5}
    project.configure(trees(**blind) + trees("weighted", **blind, weight_column="worth"), head)
    project.run("train")
    np.testing.assert_allclose(project.oof("trees")["pred_liked"], 0.55, atol=0.03)
    np.testing.assert_allclose(project.oof("weighted")["pred_liked"], 0.2, atol=1e-3)


def test_it_reads_pooled_states(project, checkpoint):
    project.configure(trees(backbone=checkpoint(), layer=1, components=16, text_statistics=False))
    project.run()
    assert project.oof("trees")["pred_stars"].corr(project.oof("trees")["stars"]) > 0.2
    assert_predict_repeats_the_submission(project)


def test_it_stacks_a_member_outside_the_blend_through_export(project, untried):
    project.configure(LINEAR + trees(oofs="tfidf") + '[profiles]\nquick = ["trees"]')
    project.run()
    assert project.summary()["targets"]["stars"]["cv"] < 0.6 * project.table("train.csv")["stars"].std()
    assert_predict_repeats_the_submission(project)
    project.run("export", "--output", project.root / "out")
    assert set(json.loads((project.root / "out/ensemble.json").read_text())["files"]) == {"tfidf", "trees"}


def test_a_stack_is_fitted_again_only_when_the_oofs_change(project):
    project.configure(LINEAR + trees(oofs="tfidf"))
    project.run("train")
    jobs, before = project.jobs(), predictions(project.oof("trees", "test"))
    project.edit("test.csv", 0, "text", "great lovely superb fine" if before[0, 1] < 2.5 else "awful dull poor boring")
    project.run("train")
    assert project.jobs() == jobs
    assert (predictions(project.oof("trees", "test")) != before).any(1).tolist() == [True] + [False] * 19
    project.configure(LINEAR + "alpha = 1\n" + trees(oofs="tfidf"))
    project.run("train")
    assert len(project.jobs()) == 2 * len(jobs)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (trees(oofs="tfdif"), "tfidf"),
        (trees(oofs="trees"), "depends on itself"),
        (trees(text_statistics=False), "no features"),
        (trees(numeric="price"), "no column 'price'"),
        (trees(oofs="tfidf") + member("pupil", like="tfidf", distil="trees"), "cannot teach"),
        (trees(oofs="tfidf") + '[profiles.quick]\nmembers = ["trees"]\nprotocol = "dev"', "no OOFs"),
    ],
)
def test_what_cannot_work_is_refused_before_training(project, members, message):
    project.configure(LINEAR + members)
    assert message in project.refusal("train")
    assert not project.jobs()


def test_a_profile_teaches_without_its_member_that_reads_oofs(project):
    pupils = member("pupil", like="tfidf", distil="both") + member("twin", like="tfidf", distil="tfidf")
    project.configure(LINEAR + trees(oofs="tfidf") + pupils + '[profiles]\nboth = ["tfidf", "trees"]')
    project.run("train", "--members", "pupil,twin")
    np.testing.assert_allclose(predictions(project.oof("pupil")), predictions(project.oof("twin")))
