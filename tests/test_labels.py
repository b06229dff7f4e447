"""Whatever outfold takes from the labels, it accepts back and spells as the data does."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import LINEAR, member, reviews

ROWS = reviews(60)
MOOD = ROWS["mood"].map({"sad": 0, "flat": 1, "glad": 2})


def set_up(project, labels, sample=None, name="y", **keys):
    project.save("train.csv", ROWS[["id", "text"]].assign(**{name: labels}))
    project.save("test.csv", ROWS[["id", "text"]])
    if sample:
        project.save("sample_submission.csv", ROWS[["id"]].assign(**sample))
    head = 'name = "toy"\ntext = "text"\n[files]\ntrain = "train.csv"\ntest = "test.csv"\n[folds]\ncount = 2\n'
    project.configure(LINEAR, head + member(name, **keys).replace("[members.", "[targets."))


def submitted(project):
    project.run("train")
    project.run("submit")
    return pd.read_csv(project.root / "submissions/toy-quick.csv", dtype=str, keep_default_na=False)


@pytest.mark.parametrize(
    ("labels", "kind", "keys"),
    [
        (["False", "True"], "binary", {}),
        (["N", "Y"], "binary", {}),
        (["A", "A-", "B"], "multiclass", {}),
        (["a", "A", "b"], "multiclass", {"classes": ["a", "A", "b"]}),
        (["1.0", "1.5", "2.0"], "multiclass", {"classes": [1.0, 1.5, 2.0]}),
        (["none", "mild", "severe"], "multiclass", {}),
        (["EU", "NA", "SA"], "multiclass", {"missing": []}),
    ],
)
def test_labels_come_back_as_they_were_spelled(project, labels, kind, keys):
    set_up(project, np.array(labels)[MOOD if labels[2:] else ROWS["liked"]], kind=kind, metric="accuracy", **keys)
    assert set(submitted(project)["y"]) == set(labels)


@pytest.mark.parametrize(("cell", "keys"), [("NA", {}), ("-1", {"missing": [-1]})])
def test_a_missing_label_is_no_class(project, cell, keys):
    set_up(project, ROWS["mood"].mask(ROWS.index % 4 == 0, cell), kind="multiclass", metric="log_loss", **keys)
    assert list(submitted(project)) == ["id", "y_flat", "y_glad", "y_sad"]


def test_a_samples_header_may_be_the_classes(project):
    set_up(project, MOOD - 1, {"1": 0.3, "0": 0.3, "-1": 0.3}, kind="multiclass", metric="log_loss")
    table = submitted(project).set_index("id").astype(float)
    assert (table.idxmax(axis=1).astype(int).to_numpy() == MOOD - 1).mean() > 0.9


@pytest.mark.parametrize("name", ["pred_score", "Fold"])
def test_large_values_and_any_name_survive_the_oof_file(project, name):
    set_up(project, 1e12 + MOOD, name=name, kind="regression", metric="rmse")
    assert np.corrcoef(submitted(project)[name].astype(float), MOOD)[0, 1] > 0.8


def test_a_sample_that_cannot_be_filled_is_refused_before_training(project):
    set_up(project, ROWS["mood"], {"y": "sad flat glad"}, kind="multiclass", metric="accuracy")
    assert 'metric = "map@3"' in project.refusal("run")
    assert not project.jobs()


def test_a_label_set_is_written_as_the_sample_lists_it(project):
    names = ROWS["text"].map(lambda text: ", ".join(f"is {word}" for word in ("fine", "dull") if word in text))
    set_up(project, names, {"y": "is fine|is dull"}, kind="multilabel", metric="jaccard")
    assert set(submitted(project)["y"]) <= {"", "is dull", "is fine", "is dull|is fine"}
    assert project.summary()["targets"]["y"]["cv"] > 0.6


def test_a_users_metric_and_post_processing_are_tuned_inside_the_cross_fitting(project):
    (project.root / "own.py").write_text(
        "def overshoot(labels, answers, rows):\n"
        "    assert len(rows) == len(labels) and 'y' not in rows\n"
        "    return abs(labels + 3 - answers).mean()\n"
        "def shift(values, rows, by=0.0):\n"
        "    return values + by\n"
    )
    keys = {"metric": "own:overshoot", "postprocess": "own:shift", "postprocess_ranges": {"by": [0, 5]}}
    set_up(project, MOOD, kind="regression", higher_is_better=False, **keys)
    assert submitted(project)["y"].astype(float).mean() == pytest.approx(MOOD.mean() + 3, abs=0.3)
    assert project.summary()["targets"]["y"]["cv"] < 0.6
    rules = json.loads((project.root / "oof/toy/blends/quick.json").read_text())["tuned"]["targets"]["y"]["folds"]
    assert [rule["arguments"]["by"] for rule in rules] == pytest.approx([3, 3], abs=0.3)


def test_many_targets_get_one_summary_with_their_mean(project):
    labels = {f"t{place}": (MOOD + place) % 3 for place in range(5)}
    set_up(project, MOOD, name="t0", kind="regression", metric="mcrmse")
    project.save("train.csv", ROWS[["id", "text"]].assign(**labels))
    others = "".join(f'[targets.{name}]\nkind = "regression"\nmetric = "mcrmse"\n' for name in list(labels)[1:])
    project.toml.write_text(project.toml.read_text() + others)
    project.run("train")
    assert project.run("submit").out.count("cross-fitted") == 2
    summary = project.summary()
    assert summary["overall"]["cv"] == pytest.approx(np.mean([own["cv"] for own in summary["targets"].values()]))
