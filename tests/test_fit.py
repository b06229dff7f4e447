"""`outfold.fit` on DataFrames, and the example notebook."""

import os
from pathlib import Path

import pandas as pd
import pytest
from helpers import reviews

import outfold
from outfold.errors import InputError

ROWS = reviews(120).assign(id=[f"{number:04}" for number in range(120)])
TRAIN, TEST = ROWS[:90][["id", "text", "liked", "mood"]], ROWS[90:][["id", "text"]]


def test_fit_gives_the_submission_of_run_and_predicts_new_rows(project):
    project.save("download/train.csv", TRAIN.drop(columns="mood"))
    project.save("download/test.csv", TEST)
    options = ["--metric", "auc", "--members", "tfidf", "--workdir", project.root]
    assert project.call("run", project.root / "download", *options).code == 0
    run = outfold.fit(TRAIN, TEST, target="liked", metric="auc", members=["tfidf"], workdir=project.root)
    pd.testing.assert_frame_equal(run.submission, project.table("submissions/download-members@tfidf.csv"))
    pd.testing.assert_frame_equal(run.predict(TEST), run.submission, atol=1e-6)
    assert run.leaderboard().loc["tfidf", "liked"] > 0.8


def test_fit_takes_members_by_their_settings_and_rows_without_ids(tmp_path):
    members = {"words": {"model": "linear", "char_ngrams": 0}}
    run = outfold.fit(TRAIN[["text", "mood"]], TEST[["text"]], members=members, workdir=tmp_path)
    assert run.members == ["words"]
    assert set(run.predict(TEST[["text"]][:5])["mood"]) <= set(TRAIN["mood"])
    with pytest.raises(InputError, match="Did you mean 'liked'"):
        outfold.fit(TRAIN, TEST, target="like", workdir=tmp_path)


def test_the_example_notebook_runs(tmp_path, monkeypatch):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    monkeypatch.setenv("PYTHONPATH", str(Path(outfold.__file__).parents[1]), prepend=os.pathsep)
    notebook = nbformat.read(Path(__file__).parents[1] / "examples/fit.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert "best constant" in str([cell.get("outputs") for cell in notebook.cells])
    assert list(pd.read_csv(tmp_path / "submission.csv")) == ["id", "is_humor"]
