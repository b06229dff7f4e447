"""What `init` makes of the shapes that competitions come in."""

import tomllib
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import FILLER, reviews

from outfold.errors import InputError
from outfold.init.case import Case
from outfold.init.download import find_files
from outfold.init.infer import infer
from outfold.tables import limits
from outfold.tables.reading import table_from_frame

COUNT, TRAIN = 300, 240
RANDOM = np.random.default_rng(0)
ROWS = reviews(COUNT).assign(other=reviews(COUNT, 1)["text"], topic=np.arange(COUNT) // 6)
ROWS = ROWS.assign(
    rude=1 - ROWS["liked"],
    **{word: ROWS["text"].str.contains(word).astype(int) for word in ("great", "dull", "fine")},
    **pd.get_dummies(ROWS["mood"], dtype=int),
    level=ROWS["text"].str.count("great|lovely|fine|superb"),
    share=ROWS["text"].str.count("great|lovely|fine|superb") / 3,
    names=ROWS["text"].map(lambda text: "|".join(word for word in ("great", "dull", "fine", "poor") if word in text)),
    piece=ROWS["text"].str.split().str[1:3].str.join(" "),
    colour=RANDOM.choice(["red", "green", "blue"], COUNT),
    kfold=np.arange(COUNT) % 5,
)


def case_of(inputs, labels, sample=None, rows=ROWS, test=None, **given):
    test = rows[TRAIN:][inputs] if test is None else test
    example = test.iloc[:, :1].assign(**sample) if sample else None
    frames = {"train": rows[:TRAIN][[*inputs, *labels]], "test": test, "sample": example}
    return Case(*(frame if frame is None else table_from_frame(frame, name) for name, frame in frames.items()), **given)


def kinds(tables):
    return {name: (keys["kind"], keys["metric"]) for name, keys in tables["targets"].items()}


@pytest.mark.parametrize(
    ("labels", "sample", "metric", "expected"),
    [
        (["liked", "kfold"], None, None, {"liked": ("binary", "f1")}),
        (["great", "dull", "fine"], None, "auc", {"labels": ("multilabel", "mean_auc")}),
        (["great", "dull", "fine"], None, "jaccard", {"labels": ("multilabel", "jaccard")}),
        (
            ["sad", "flat", "glad", "colour"],
            dict.fromkeys(["sad", "flat", "glad"], 0.3),
            None,
            {"labels": ("one_hot", "log_loss")},
        ),
        (["names"], None, "macro_f1", {"names": ("multilabel", "macro_f1")}),
        (["mood"], {"answers": "sad glad"}, None, {"mood": ("multiclass", "map@2")}),
        (["share"], None, "auc", {"share": ("binary", "auc")}),
        (["share", "stars"], None, "mcrmse", dict.fromkeys(["share", "stars"], ("regression", "mcrmse"))),
        (["level"], None, "accuracy", {"level": ("multiclass", "accuracy")}),
        (["level"], None, "qwk", {"level": ("regression", "qwk")}),
        (["piece", "level"], {"PredictionString": ""}, "jaccard", {"piece": ("span", "word_jaccard")}),
    ],
)
def test_the_kind_follows_the_labels_the_sample_and_the_metric(labels, sample, metric, expected):
    assert kinds(infer(case_of(["id", "text"], labels, sample, metric=metric))) == expected


def test_ordered_whole_numbers_need_a_metric_and_unordered_ones_are_classes():
    with pytest.raises(InputError, match=r"classes or levels.*--metric"):
        infer(case_of(["id", "text"], ["n"], rows=ROWS.assign(n=ROWS["level"])))
    topic = RANDOM.integers(6, size=COUNT)
    rows = ROWS.assign(n=topic, text=ROWS["text"] + [f" about{number}" * 3 for number in topic])
    assert kinds(infer(case_of(["id", "text"], ["n"], rows=rows))) == {"n": ("multiclass", "accuracy")}


def test_three_numbers_on_a_pair_are_classes():
    case = case_of(["id", "text", "other"], ["label"], rows=ROWS.assign(label=ROWS["level"] % 3))
    assert kinds(infer(case)) == {"label": ("multiclass", "accuracy")}


@pytest.mark.parametrize(
    ("labels", "metric", "words"), [(["mood"], "rmse", "cannot score mood"), (["liked"], "auk", "Did you mean 'auc'")]
)
def test_a_metric_that_cannot_be_used_is_refused(labels, metric, words):
    with pytest.raises(InputError, match=words):
        infer(case_of(["id", "text"], labels, metric=metric))


def test_a_stray_cell_among_numbers_is_named():
    rows = ROWS.assign(share=ROWS["share"].astype(str).mask(ROWS.index == 7, "#VALUE!"))
    with pytest.raises(InputError, match="row 7: share is '#VALUE!'"):
        infer(case_of(["id", "text"], ["share"], rows=rows))


def test_none_is_a_class_and_the_test_files_minus_one_is_no_label():
    rows = ROWS.assign(mood=ROWS["mood"].replace("flat", "none"), liked=ROWS["liked"].mask(ROWS.index % 9 == 0, -1))
    assert kinds(infer(case_of(["id", "text"], ["mood"], rows=rows))) == {"mood": ("multiclass", "accuracy")}
    case = case_of(["id", "text"], ["liked"], rows=rows, test=rows[TRAIN:][["id", "text"]].assign(liked=-1))
    assert infer(case)["targets"]["liked"] == {"kind": "binary", "metric": "f1", "missing": ["-1"]}


def test_a_column_that_changes_the_answer_is_read_and_noise_and_markup_are_not():
    rule = RANDOM.choice(["praise", "blame"], COUNT)
    rows = ROWS.assign(rule=rule, y=ROWS["liked"] ^ (rule == "blame"), parse="(S (X " + ROWS["text"] + ") (END end))")
    case = case_of(["id", "parse", "colour", "text", "rule"], ["y"], rows=rows)
    assert infer(case)["text"] == ["text", "rule"]
    assert set(case.left_out) == {"parse", "colour"}


def test_groups_are_found_from_the_test_file_or_from_the_fall_of_the_score():
    assert infer(case_of(["id", "topic", "text"], ["liked"]))["folds"]["group"] == "topic"
    shuffled = ROWS.sample(frac=1, random_state=0)
    assert "group" not in infer(case_of(["id", "topic", "text"], ["liked"], rows=shuffled))["folds"]

    signed = ROWS["text"] + [f" by{topic}" * 3 for topic in ROWS["topic"]]
    rows = ROWS.assign(text=signed, y=RANDOM.normal(size=COUNT)[ROWS["topic"]], day=np.arange(COUNT) % 23)
    inputs = ["id", "day", "topic", "text"]
    case = case_of(inputs, ["y"], rows=rows, test=rows[:TRAIN:20][inputs])
    assert infer(case)["folds"]["group"] == "topic"
    assert "a placeholder" in [decision.choice for decision in case.decisions]


def test_tags_in_lists_go_with_the_words_and_not_with_a_list_of_flags():
    words = ROWS["text"].str.split()
    rows = ROWS.assign(
        spaces=words.map(lambda own: [True] * len(own)),
        tokens=words,
        labels=words.map(lambda own: ["O" if word in FILLER else "B-MOOD" for word in own]),
    )
    tables = infer(case_of(["id", "text", "spaces", "tokens"], ["labels"], rows=rows))
    assert (tables["text"], kinds(tables)) == ("tokens", {"labels": ("tags", "entity_f1")})


@pytest.mark.parametrize(("size", "group"), [(3, "query_id"), (6, "query")])
def test_a_query_with_many_rows_is_the_group_in_place_of_its_id(size, group):
    number = np.arange(COUNT) // size
    rows = ROWS.assign(query_id=number, query=ROWS["other"].to_numpy()[number])
    assert infer(case_of(["id", "query_id", "query", "text"], ["liked"], rows=rows))["folds"]["group"] == group


def run_download(project, source, *options):
    result = project.call("run", source, "--members", "tfidf", "--workdir", project.root / "work", *options)
    assert result.code == 0, result.err
    return pd.read_csv(next(project.root.glob("work/submissions/*.csv")))


def test_a_zip_with_differently_named_ids_and_side_tables_gives_the_samples_form(project):
    test = ROWS[TRAIN:][["id", "text"]].rename(columns={"id": "test_id"})
    files = {
        "essays_train.csv": ROWS[:TRAIN][["id", "text", "liked"]],
        "prompts_train.csv": ROWS[:3][["other"]],
        "essays_test.csv": test,
        "prompts_test.csv": ROWS[["other"]],
        "test_labels.csv": ROWS[["id", "liked"]],
        "sampleSubmission.csv": test[["test_id"]][::-1].assign(liked=0.5),
    }
    with zipfile.ZipFile(project.root / "contest.zip", "w") as archive:
        for name, frame in files.items():
            archive.writestr(f"data/{name}", frame.to_csv(index=False))
    submission = run_download(project, project.root / "contest.zip", "--metric", "auc")
    assert list(submission["test_id"]) == list(test["test_id"])[::-1]
    assert np.corrcoef(submission["liked"], ROWS[TRAIN:]["liked"][::-1])[0, 1] > 0.5
    again = project.call("run", project.root / "contest.zip", "--metric", "f1", "--workdir", project.root / "work")
    assert again.code == 2 and "has the metric auc, not f1" in again.err


def test_a_folder_without_headers_or_ids_is_read_whole_and_left_untouched(project):
    folder = project.root / "bare"
    folder.mkdir()
    rows = ROWS.assign(mark=np.where(ROWS.index % 4 == 1, "*", ""))
    rows[:TRAIN][["colour", "liked", "mark", "text"]].to_csv(folder / "train.tsv", sep="\t", header=False, index=False)
    rows[TRAIN:][["text"]].set_axis(["sentence"], axis=1).to_csv(folder / "test.tsv", sep="\t", index=False)
    submission = run_download(project, folder)
    assert list(submission["id"]) == list(range(COUNT - TRAIN))
    assert np.mean(submission["label"] == ROWS[TRAIN:]["liked"].to_numpy()) > 0.7
    assert len(pd.read_csv(project.root / "work/folds/bare.csv")) == TRAIN
    assert len(list(folder.iterdir())) == 2


def test_init_writes_here_when_the_data_is_read_only(project, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(here := tmp_path_factory.mktemp("here"))
    monkeypatch.setattr("outfold.workflows.starting.is_writable", lambda path: False)
    files = [project.root / name for name in ("train.csv", "test.csv", "dev.csv")]
    assert project.call("init", *files[:2], "--dev", files[2]).code == 0
    assert tomllib.loads((here / "competition.toml").read_text())["files"]["dev"] == files[2].resolve().as_posix()


@pytest.mark.parametrize(("name", "words"), [("../train.csv", "outside its folder"), ("train.csv", "the limit")])
def test_an_archive_that_leaves_its_folder_or_is_too_large_is_not_unpacked(project, monkeypatch, name, words):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 5000)
    with zipfile.ZipFile(project.root / "bad.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, "a,b\n" * 5000)
    result = project.call("run", project.root / "bad.zip", "--workdir", project.root / "work")
    assert result.code == 2 and words in result.err
    assert not list(project.root.glob("work/**/*.csv"))


def test_files_with_no_telling_names_are_told_by_their_columns(tmp_path):
    ROWS[["id", "text"]].to_csv(tmp_path / "a.csv", index=False)
    ROWS[["id", "text", "liked"]].to_csv(tmp_path / "b.csv", index=False)
    assert find_files(tmp_path) == {"train": tmp_path / "b.csv", "test": tmp_path / "a.csv"}


def test_only_the_test_files_answers_are_left_unopened(tmp_path):
    for name in ("train_gold.csv", "dev-gold.csv", "test.csv", "test_gold.csv", "gold.csv"):
        ROWS[["id", "text"]].to_csv(tmp_path / name, index=False)
    assert [path.name for path in find_files(tmp_path).values()] == ["train_gold.csv", "test.csv", "dev-gold.csv"]
