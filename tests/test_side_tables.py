"""Texts and labels that lie in other tables than the rows do."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from helpers import HEAD, LINEAR, predictions, reviews
from hypothesis import given
from hypothesis import strategies as st

from outfold.delivery.kaggle_run import submit
from outfold.errors import InputError
from outfold.init.case import Case
from outfold.init.download import find_files
from outfold.init.side_tables import join_side_tables
from outfold.tables import limits
from outfold.tables.joining import join
from outfold.tables.reading import read_table, table_from_frame

SIDE = """
[[side_tables]]
key = "doc"
columns = "text"
train = "docs.csv"
dev = "docs.csv"
test = "test_docs.csv"
"""


def move_texts_aside(project):
    """The test file's keys are also the training file's, for other texts."""
    texts = {}
    for split, side, first in (("train", "docs", 0), ("dev", "docs", 500), ("test", "test_docs", 0)):
        table = project.table(f"{split}.csv")
        table["doc"] = [f"{first + row:04}" for row in range(len(table))]
        texts.setdefault(side, []).append(table[["doc", "text"]].rename(columns={"doc": "Doc"}))
        project.save(f"{split}.csv", table.drop(columns="text"))
    for side, parts in texts.items():
        project.save(f"{side}.csv", pd.concat(parts)[::-1])
    project.configure(LINEAR + SIDE)


def test_texts_in_side_tables_give_what_one_table_does(project):
    project.run("train")
    jobs, expected = project.jobs(), predictions(project.oof("tfidf", "test"))
    move_texts_aside(project)
    project.run("train")
    assert project.jobs() == jobs
    np.testing.assert_array_equal(predictions(project.oof("tfidf", "test")), expected)
    docs = pd.read_csv(project.root / "docs.csv", dtype=str)
    project.save("docs.csv", docs.assign(text=docs["text"] + " great"))
    assert "3 of 3" in project.run("train").out


def test_new_rows_use_the_side_table_beside_them_or_their_own_column(project, untried):
    move_texts_aside(project)
    project.run()
    new, output = reviews(12, 7, "n")[["id", "text"]], project.root / "new.csv"
    project.save("whole/test.csv", new)
    project.run("predict", project.root / "whole/test.csv", "--output", output)
    project.save("input/contest/test.csv", new[["id"]].assign(doc=[f"{row:04}" for row in range(12)]))
    asked = ("predict", project.root / "input/contest/test.csv", "--output")
    assert "contest/test_docs.csv does not exist" in project.refusal(*asked, output)
    project.save("input/contest/test_docs.csv", new[["text"]].assign(doc=[f"{row:04}" for row in range(12)]))
    for side in ("input/contest/test_docs.csv", "docs.csv"):
        assert "would be lost" in project.refusal(*asked, project.root / side)
    project.run("export", "--output", project.root / "export")
    written = submit(project.root / "export", project.root / "input", project.root / "working")
    pd.testing.assert_frame_equal(pd.read_csv(written), pd.read_csv(output), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda docs: docs[docs["Doc"] != "0003"], "train.csv, line 5: doc is '0003', which is not in"),
        (lambda docs: pd.concat([docs, docs[:1]]), "which an earlier row has too"),
        (lambda docs: docs.rename(columns={"text": "texts"}), "docs.csv has no column 'text'"),
    ],
)
def test_a_side_table_that_does_not_fit_is_refused(project, change, words):
    move_texts_aside(project)
    project.save("docs.csv", change(pd.read_csv(project.root / "docs.csv", dtype=str)))
    assert words in project.refusal()


def test_a_bad_label_is_traced_to_its_side_table(project):
    train = project.table("train.csv")
    project.save("train.csv", train.drop(columns="stars"))
    project.save("stars.csv", train[["id"]].assign(stars=["many", *train["stars"][1:]]))
    project.configure(LINEAR + '[[side_tables]]\nkey = "id"\ncolumns = "stars"\ntrain = "stars.csv"\n', HEAD)
    assert "stars.csv) is 'many'" in project.refusal()


@given(st.lists(st.sampled_from(["", "1", "01", "NA", "b"]), min_size=1), st.permutations(["1", "01", "NA", "b"]))
def test_each_row_keeps_its_place_and_gets_its_keys_cell(keys, order):
    table = table_from_frame(pd.DataFrame({"row": range(len(keys)), "key": keys}), "rows")
    side = table_from_frame(pd.DataFrame({"key": order, "text": [f"of {key}" for key in order]}), "side")
    joined = join(table, side, "key", ["text"])
    assert list(joined["text"]) == [key and f"of {key}" for key in keys]
    pd.testing.assert_frame_equal(joined[["row", "key"]], table)


def test_a_join_past_the_limit_is_refused(monkeypatch):
    table = table_from_frame(pd.DataFrame({"key": ["a"] * 100}), "rows")
    side = table_from_frame(pd.DataFrame({"key": ["a"], "text": ["word " * 20]}), "side")
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 5000)
    with pytest.raises(InputError, match="rows joined with side holds more than the limit"):
        join(table, side, "key", ["text"])


DOCS = reviews(100, prefix="doc").rename(columns={"id": "doc_id", "text": "body"})
PAIRS = pd.concat([DOCS] * 3).sort_values("doc_id").reset_index(drop=True).rename_axis("id").reset_index()
PAIRS["headline"] = reviews(300, 1)["text"]
TRAIN, TEST = PAIRS[:240], PAIRS[240:]
ROWS = reviews(300)


def start(project, files):
    """The TOML file and the submission of a run on a download with these files."""
    for name, table in files.items():
        project.save(f"contest/{name}.csv", table)
    (project.root / "contest/LICENSE.txt").write_text('Use it, "but\nnot for, all, ends.\n')
    folder = project.root / "contest"
    result = project.call("run", folder, "--metric", "auc", "--budget", "1s", "--workdir", project.root)
    assert result.code == 0, result.err
    submission = project.table("submissions/contest-quick.csv")
    return tomllib.loads((folder / "competition.toml").read_text()), submission, result.out


def test_a_download_with_its_texts_in_larger_side_tables(project):
    bodies = DOCS[["doc_id"]].assign(body=(DOCS["body"] + " ") * 8, length=DOCS["body"].str.len())
    files = {
        "train_stances": TRAIN[["id", "headline", "doc_id", "liked"]],
        "test_stances_unlabeled": TEST[["id", "headline", "doc_id"]],
        "train_bodies": bodies[:80],
        "test_bodies": bodies[80:],
    }
    tables, submission, _ = start(project, files)
    sides = {"train": "train_bodies.csv", "test": "test_bodies.csv"}
    assert tables["side_tables"] == [{"key": "doc_id", "columns": ["body"], **sides}]
    assert tables["folds"]["group"] in ("doc_id", "body")
    assert np.corrcoef(submission["liked"], TEST["liked"])[0, 1] > 0.5


def test_a_download_with_its_labels_apart_and_one_table_of_texts(project):
    files = {
        "train": ROWS[:200][["id"]],
        "valid": ROWS[200:240][["id"]],
        "test": ROWS[240:][["id"]],
        "documents": ROWS[["id", "text"]][::-1],
        "train_labels": ROWS[:200][["id", "liked"]][::-1],
        "valid_labels": ROWS[200:240][["id", "liked"]],
        "test_labels": ROWS[240:][["id", "liked"]],
    }
    tables, submission, _ = start(project, files)
    assert tables["side_tables"] == [
        {"key": "id", "columns": ["text"], **dict.fromkeys(("train", "dev", "test"), "documents.csv")},
        {"key": "id", "columns": ["liked"], "train": "train_labels.csv", "dev": "valid_labels.csv"},
    ]
    assert np.corrcoef(submission["liked"], ROWS[240:]["liked"])[0, 1] > 0.5


def test_tables_that_add_nothing_or_do_not_fit_are_left(project):
    inputs = ["id", "headline", "doc_id", "mood"]
    files = {
        "train": TRAIN[[*inputs, "liked"]],
        "test": TEST[inputs],
        "train_notes": TRAIN[["id", "stars"]],
        "cleaned": PAIRS[["id"]].assign(clean=PAIRS["headline"]),
        "moods": DOCS.drop_duplicates("mood")[["mood", "body"]],
        "train_docs": DOCS[:80][["doc_id", "body"]],
    }
    tables, _, said = start(project, files)
    assert "side_tables" not in tables
    assert list(tables["targets"]) == ["liked"]
    assert "not train_docs.csv" in said


def joined(tmp_path, train, test, dev=None, **sides):
    """The side tables that `init` would join, with the case."""
    frames = {"train": train, "test": test} | ({} if dev is None else {"dev": dev})
    for name, frame in (frames | sides).items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    files = {split: tmp_path / f"{split}.csv" for split in frames}
    case = Case(**{split: read_table(path) for split, path in files.items()})
    return join_side_tables(case, files, read_table), case


def test_the_names_of_the_classes_are_never_joined_to_their_labels(tmp_path):
    rows = ROWS[["id", "text"]].assign(label=ROWS.index % 40)
    names = pd.DataFrame({"label": range(40), "name": [f"class number {label}" for label in range(40)]})
    assert joined(tmp_path, rows[:240], rows[240:], classes=names)[0] == []


def test_trains_labels_never_go_to_dev_rows_that_have_the_same_numbers(tmp_path):
    train, test, dev = (
        ROWS[rows][["text"]].reset_index(drop=True).rename_axis("id").reset_index()
        for rows in np.s_[:200, 200:250, 250:]
    )
    entries, case = joined(tmp_path, train, test, dev, train_labels=train[["id"]].assign(liked=ROWS["liked"][:200]))
    assert entries == [] and "repeats train's id" in case.decisions[0].reason


def test_features_are_the_training_file_beside_their_labels(tmp_path):
    for name, columns in {
        "train_values": ["id", "text"],
        "train_labels": ["id", "liked"],
        "test_values": ["id", "text"],
    }.items():
        ROWS[columns].to_csv(tmp_path / f"{name}.csv", index=False)
    assert find_files(tmp_path) == {"train": tmp_path / "train_values.csv", "test": tmp_path / "test_values.csv"}
