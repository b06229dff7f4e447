"""What every member has in common: the contract, its own inputs, row weights, and users' classes."""

import json
import pickle
import shutil
from pathlib import Path

import custom_models
import numpy as np
import pytest
from helpers import HEAD, LINEAR, make_task, member, predictions
from hypothesis import given
from hypothesis import strategies as st

import outfold
from outfold.config import MODELS
from outfold.runs.model_factory import make_factory
from outfold.runs.plan import Plan
from outfold.runs.row_weights import training_weights
from outfold.runs.workspace import Workspace

STARS = HEAD.partition("[targets.liked]")[0] + '[targets.stars]\nkind = "regression"\nmetric = "rmse"\n'
SPANS = HEAD.partition("[targets.liked]")[0] + '[targets.word]\nkind = "span"\nmetric = "word_jaccard"\n'
TUNED = {"backbone": "bert", "layers": [2, 3], "epochs": 1}
CONTRACTS = {
    "linear": (HEAD, {}),
    "encoder": (HEAD, TUNED),
    "frozen": (HEAD, {"backbone": "bert"}),
    "decoder": (HEAD, TUNED | {"backbone": "llama", "lora": 0}),
    "lightgbm": (HEAD, {"rounds": 5, "leaf_rows": 5, "numeric": ["size"]}),
    "bilstm": (HEAD, {"epochs": 1, "glove": "glove.txt"}),
    "simpletransformers": (STARS, {"backbone": "bert", "epochs": 1}),
    "token_linear": (SPANS, {}),
    "token_encoder": (SPANS, TUNED),
    "span_trees": (SPANS, {"oofs": "tfidf", "rounds": 5}),
    "choice_linear": (None, {}),
    "choice_encoder": (None, TUNED),
    "overlap": (None, {}),
    "nli": (None, {"backbone": "nli"}),
    "kkt": (None, TUNED | {"scorer": "nli", "knowledge": "facts.tsv"}),
}


@pytest.fixture
def project(project):
    """With the columns `size` and `word`, and the users' classes beside it."""
    for name in ("train.csv", "dev.csv", "test.csv"):
        table = project.table(name)
        project.save(name, table.assign(size=table["text"].str.len() / 10, word=table["text"].str.split().str[0]))
    shutil.copy(Path(__file__).with_name("custom_models.py"), project.root)
    return project


@pytest.mark.parametrize("model", MODELS)
def test_every_built_in_model_keeps_the_contract(project, checkpoint, model):
    head, settings = CONTRACTS[model]
    if model == "simpletransformers":
        pytest.importorskip(model)  # It does not install beside the oldest versions.
    project.configure("", head) if head else project.use_dream("")
    (project.root / "glove.txt").write_text("great 1 0\nawful 0 1\n")
    settings = settings | {key: str(checkpoint(settings[key])) for key in ("backbone", "scorer") if key in settings}
    outfold.check_model(model, project.toml, settings, tolerance=1e-4)


def test_the_contract_names_what_a_users_class_gets_wrong(project):
    class Unseeded(custom_models.Neighbours):
        def fit(self, items, labels, training):
            super().fit([items[row] for row in np.random.default_rng().permutation(len(items))], labels, training)

    class Forgetful(custom_models.Neighbours):
        def load(self, folder):
            super().load(folder)
            self.constant = True

    class Sociable(custom_models.Neighbours):
        def predict(self, items):
            return super().predict(sorted(items, key=len))

    class Careless(custom_models.Neighbours):
        def fit(self, items, labels, training):
            np.nan_to_num(labels["stars"], copy=False)

    outfold.check_model(custom_models.Neighbours, project.toml, {"k": 3})
    for kind, words in {Unseeded: "seed", Forgetful: "loaded", Sociable: "other rows", Careless: "labels"}.items():
        with pytest.raises(AssertionError, match=words):
            outfold.check_model(kind, project.toml)


def test_a_members_own_text_changes_only_that_member(project):
    project.configure(LINEAR + member("own", like="tfidf", text="{word}, then {text}"), STARS)
    project.run()
    space = Workspace(project.toml, project.root)
    first = make_factory(space, "own").texts(space.data.train)[0]
    assert (first.id, first.parts) == ("r000", (f"{first.columns['word']}, then {space.data.train.texts[0]}",))
    folds, jobs = (project.root / "folds/toy.csv").read_bytes(), project.jobs()
    project.configure(LINEAR + member("own", like="tfidf", text=["word", "text"]), STARS)
    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")
    assert project.table("again.csv").equals(project.table("submissions/toy-quick.csv"))
    project.run("train")
    assert {job.parent.name for job in project.jobs().keys() - jobs.keys()} == {"own"}
    assert (project.root / "folds/toy.csv").read_bytes() == folds


@pytest.mark.parametrize(
    ("head", "settings", "words"),
    [
        (HEAD, {"text": "{wrod}: {text}"}, "Did you mean 'word'"),
        (HEAD, {"text": "{stars}: {text}"}, "no column 'stars'"),
        (HEAD, {"text": "{} and {text}"}, "must name its columns"),
        (HEAD, {"model": "custom_models:Neighbours", "numeric": "word"}, "not a number"),
        (HEAD, {"weight_column": "nothing"}, "no column 'nothing'"),
        (STARS, {"balance_classes": True}, "needs a target"),
        (SPANS, {"lowercase": True}, "as it is written"),
        (SPANS, {"text": "{size} {text}"}, "as it is written"),
    ],
)
def test_bad_inputs_are_refused_before_any_training(project, head, settings, words):
    project.configure(member("first", model="linear") + member("own", **{"model": "linear"} | settings), head)
    assert words in project.refusal("run")
    assert not project.jobs()


def test_a_users_defaults_files_and_columns_count_as_a_built_ins_do(project):
    (project.root / "offset.txt").write_text("1")
    project.edit("test.csv", 0, "text", "LOUD")
    project.configure(member("mine", model="custom_models:Columns"), STARS)
    assert 'add columns = ["size"]' in project.run("train", code=1).err
    own = member("mine", model="custom_models:Columns", columns="size", layers=5, weight_column="size", weight_power=-1)
    project.configure(own, STARS)
    project.run()
    train = project.table("train.csv")
    np.testing.assert_allclose(project.oof("mine")["pred_stars"], train["size"] + 1)
    job = next(project.root.glob("models/toy/mine/fold0*"))
    inverse = 1 / train["size"][project.table("folds/toy.csv")["fold"] != 0]
    np.testing.assert_allclose(pickle.loads((job / "weights.pickle").read_bytes())["weights"], inverse / inverse.mean())
    assert json.loads((job / "job.json").read_text())["losses"] == [[1, 0.5]]
    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")
    assert project.table("again.csv").equals(project.table("submissions/toy-quick.csv"))
    project.edit("train.csv", 0, "word", "unread")
    assert "0 of 3" in project.run("train").out
    project.edit("test.csv", 0, "size", 9.0)
    project.run("train")
    assert project.oof("mine", "test")["pred_stars"].iloc[0] == pytest.approx(10)
    (project.root / "offset.txt").write_text("2")
    assert "outfold train" in project.refusal("submit")


def test_a_member_starts_from_anothers_model_of_the_same_fold(project):
    both = member("second", model="custom_models:Follower") + member("mine", model="custom_models:Neighbours")
    project.configure(both, STARS)
    project.run("train", "--members", "second")
    np.testing.assert_array_equal(predictions(project.oof("second")), predictions(project.oof("mine")))
    project.configure(both + "k = 2", STARS)
    assert "outfold train" in project.refusal("blend", "--members", "second")


def test_a_users_class_reads_the_cached_pooled_states(project, checkpoint):
    shared = {"backbone": checkpoint(), "layer": 2}
    project.configure(
        member("ridge", model="frozen", **shared) + member("mine", model="custom_models:OnStates", **shared), STARS
    )
    project.run("train", "--members", "ridge")
    cached = set(project.root.glob("models/.cache/states/*.npy"))
    project.run("train")
    assert set(project.root.glob("models/.cache/states/*.npy")) == cached != set()
    assert project.oof("mine")["pred_stars"].std() > 0.05


def test_a_member_can_be_added_in_memory(project):
    project.configure("")
    space = Workspace(project.toml, project.root)
    tried = space.with_member("idea", {"like": "tfidf", "c": 3})
    assert (list(space.competition.members), list(tried.competition.members)) == (["tfidf"], ["tfidf", "idea"])
    project.configure(member("idea", model="linear", c=3))
    written = Workspace(project.toml, project.root)
    hashes = {Plan(each, each.select(members=["idea"])).members["idea"].hash for each in (tried, written)}
    assert len(hashes) == 1


@given(st.lists(st.integers(0, 2), min_size=2, max_size=30))
def test_balanced_classes_weigh_the_same(classes):
    settings, none = outfold.Member(model="x", balance_classes=True), np.full(len(classes), np.nan)
    for task, labels, groups in (
        (make_task("multiclass", "accuracy", 3), np.eye(3)[classes], np.array(classes)),
        (make_task("binary", "f1"), np.sign(classes).astype(float), np.sign(classes)),
    ):
        totals = np.bincount(groups, training_weights(settings, {"y": task}, {"y": labels}, none))
        np.testing.assert_allclose(totals[totals > 0], len(classes) / len(set(groups)))
