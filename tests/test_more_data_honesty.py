"""Each way in which one member's work reaches another's is also a way for labels to reach a score."""

import numpy as np
import pandas as pd
import pytest
from helpers import LINEAR, member, predictions, reviews

import outfold

pytest.importorskip("lightgbm")

TREES = {"model": "lightgbm", "leaf_rows": 3, "rounds": 40, "lr": 0.2, "patience": 0, "feature_share": 1}
GROUPED = """
name = "toy"
text = "text"
[files]
train = "train.csv"
test = "test.csv"
[folds]
count = 5
{folds}
[targets.y]
kind = "regression"
metric = "rmse"
[targets.twin]
kind = "regression"
metric = "rmse"
"""


def test_a_folds_labels_never_reach_its_own_predictions(project, checkpoint):
    net = {"model": "encoder", "backbone": checkpoint(), "layers": [2, 3], "epochs": 1, "lr": 1e-3}
    members = {
        "trees": TREES | {"patience": 3, "balance_classes": True},
        "extra": {"like": "tfidf", "extra_data": "copy.csv"},
        "pseudo": {"like": "tfidf", "pseudo_labels": "extra", "unlabelled": "copy.csv"},
        "distilled": {"like": "tfidf", "distil": ["extra", "trees"], "unlabelled": "copy.csv", "predict_folds": 1},
        "net": net,
        "second": net | {"start_from": "net"},
    }
    project.configure(LINEAR + "".join(member(name, **settings) for name, settings in members.items()))

    def trained(table):
        project.save("train.csv", table)
        project.save("copy.csv", table.drop(columns="id").assign(text=table["text"] + "."))
        project.run("train")
        return {name: predictions(project.oof(name)) for name in members}

    table = project.table("train.csv")
    before, held = trained(table), (project.oof("net")["fold"] == 1).to_numpy()
    table.loc[held, ["liked", "stars", "mood"]] = reviews(90, 7).loc[held, ["liked", "stars", "mood"]]
    for name, after in trained(table).items():
        np.testing.assert_array_equal(after[held], before[name][held], name)
        assert not np.allclose(after[~held], before[name][~held], atol=1e-4), name


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("groups", [5, 10])
def test_trees_on_oofs_cannot_read_back_the_means_of_held_out_groups(project, groups, seed):
    """The labels are a random number for each group, which no text predicts. Free trees would beat chance."""
    random, group = np.random.default_rng(seed), np.arange(200) % groups
    y = random.normal(size=groups)[group] + random.normal(0, 0.1, 200)
    texts = [" ".join(f"w{word}" for word in random.integers(5000, size=6)) for _ in group]
    table = pd.DataFrame({"text": texts, "g": group, "y": y, "twin": -y})
    project.save("train.csv", table)
    project.save("test.csv", table[["text"]][:5])
    members = LINEAR + "alpha = 30\n" + member("trees", **TREES, oofs="tfidf", text_statistics=False)
    project.configure(members, GROUPED.format(folds='group = "g"'))
    project.run("train")
    frame = outfold.load(project.toml, workdir=project.root).frame
    for system in ("trees", "blend"):
        assert np.sqrt(np.mean((frame[f"pred_y:{system}"] - frame["y"]) ** 2)) > 0.98 * y.std()


def test_trees_on_oofs_cannot_undo_the_encoding_of_a_small_category(project):
    """Within a category, a row's OOF prediction is high just when the other rows' labels are, and not its own."""
    random, shop = np.random.default_rng(0), np.arange(300) // 10
    y = random.normal(size=300)
    table = pd.DataFrame({"text": [f"row{i}" for i in range(300)], "shop": shop, "code": shop, "y": y, "twin": -y})
    project.save("train.csv", table)
    project.save("test.csv", table[["text", "shop", "code"]][:5])
    trees = member(
        "trees", **TREES | {"leaf_rows": 1, "leaves": 127}, oofs="tfidf", numeric="code", text_statistics=False
    )
    project.configure(LINEAR + 'alpha = 0.01\ncategorical = "shop"\n' + trees, GROUPED.format(folds=""))
    project.run("train")
    oof = project.oof("trees")
    assert oof["pred_y"].corr(oof["y"]) < 0.1


@pytest.mark.parametrize("seed", range(2))
def test_span_trees_cannot_read_back_the_places_of_held_out_groups(project, seed):
    """Each group marks the word at a place of its own, so a fold's OOFs point at every place but the right one."""
    random, group = np.random.default_rng(seed), np.arange(200) % 5
    texts = [" ".join(map(str, random.integers(100, 1000, size=5))) for _ in group]
    starts = 4 * random.permutation(5)[group]
    table = pd.DataFrame({"text": texts, "g": group, "start": starts, "end": starts + 3})
    project.save("train.csv", table)
    project.save("test.csv", table[["text"]][:5])
    head = GROUPED.format(folds='group = "g"').partition("[targets")[0]
    head += '[targets.span]\nkind = "span"\nmetric = "word_jaccard"\ncolumns = ["start", "end"]\n'
    trees = member("edges", model="span_trees", oofs="tfidf", rounds=30, leaf_rows=3, feature_share=1)
    project.configure('[members.tfidf]\nmodel = "linear"\n' + trees, head)
    project.run("train")
    assert outfold.load(project.toml, workdir=project.root).leaderboard()["span"].max() <= 0.25  # Chance is a fifth.
