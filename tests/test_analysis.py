import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import LINEAR, member, reviews

import outfold
from outfold.errors import InputError


@pytest.fixture
def study(project):
    project.configure(LINEAR + member("weak", model="linear", word_ngrams=0, char_ngrams=1, alpha=30))
    project.run("train")
    return outfold.load(project.toml, workdir=project.root)


def test_the_tables_agree_with_the_oof_files(project, study):
    oof = project.oof("tfidf")
    errors = oof["pred_stars"] - oof["stars"]
    assert list(study.frame["text"]) == list(project.table("train.csv")["text"])
    np.testing.assert_allclose(study.frame["pred_mood_sad:tfidf"], oof["pred_mood_sad"])
    assert study.leaderboard()["stars"]["tfidf"] == pytest.approx(np.sqrt((errors**2).mean()))
    np.testing.assert_allclose(
        study.scores_by("fold", "stars")["tfidf"], np.sqrt((errors**2).groupby(oof["fold"]).mean())
    )
    by_mood = study.scores_by(study.frame["mood"][::-1], "stars")
    np.testing.assert_allclose(by_mood["tfidf"], np.sqrt((errors**2).groupby(oof["mood"]).mean()))
    assert list(study.worst("stars", 3, "tfidf").index) == list(errors.abs().nlargest(3).index)
    assert study.correlations("stars")["tfidf"]["weak"] == pytest.approx(
        errors.corr(project.oof("weak")["pred_stars"] - oof["stars"])
    )
    with pytest.raises(InputError, match="'tfidf'"):
        study.compare("tfdif", "weak")


def test_comparisons_find_the_better_member(study):
    found = study.compare("tfidf", "weak", "stars")
    assert found["low"] < found["difference"] < found["high"] < 0
    assert found["a_better"] > 0.99
    assert study.compare(["tfidf"], "tfidf", "stars")[["low", "high", "a_better"]].tolist() == [0, 0, 0.5]
    losses = study.without_each("stars")["loss"]
    assert losses["tfidf"] > 0.05 > losses["weak"]


def test_the_example_runs(project, study, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(sys, "argv", ["study_oofs.py", str(project.toml)])
    runpy.run_path(str(Path(__file__).parents[1] / "examples/study_oofs.py"))
    assert "a_better" in project.capfd.readouterr().out


@pytest.mark.draws
def test_the_report_stands_alone_and_keeps_texts_as_text(project):
    train = project.table("train.csv")
    project.save("train.csv", train.assign(text=train["text"] + " <script>alert(1)</script>").replace("sad", "<b>$x^$"))
    project.save("dev.csv", project.table("dev.csv").replace("sad", "<b>$x^$"))
    project.configure(LINEAR + '[published]\n"A paper" = { liked = 0.1234 }')
    project.run()
    page = (project.root / "submissions/toy-quick.html").read_text()
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script", "<b>", "http:", "https:"))
    assert "0.1234" in page
    assert f"{project.summary()['targets']['stars']['cv']:.4f}" in page


def test_the_audit_finds_what_was_planted(project):
    train, long = reviews(200), " ".join(f"x{i}" for i in range(40))
    train.loc[1, ["text", "liked"]] = train["text"][0].upper(), 1 - train["liked"][0]
    train.loc[2, "text"] = long
    test = pd.DataFrame(
        {"id": range(60), "text": [train["text"][5], f"{long} more", *(f"new words {i}" for i in range(58))]}
    )
    project.save("train.csv", train)
    project.save("test.csv", test)
    shown = project.run("audit").out
    for finding in (
        "1 within train (such as r000 and r001)",
        "(such as r005 and 0)",
        "(such as r002 and 1)",
        "liked on 1",
        "they differ",
    ):
        assert finding in shown


def test_a_file_that_is_sorted_by_topic_does_not_bias_the_drift_check(project):
    draw = np.random.default_rng(0)
    texts = np.array([" ".join(f"t{row // 500}w{n}" for n in draw.integers(300, size=8)) for row in range(1500)])
    is_test = draw.random(len(texts)) < 0.2
    project.save("train.csv", reviews((~is_test).sum()).assign(text=texts[~is_test]))
    project.save("test.csv", pd.DataFrame({"id": range(is_test.sum()), "text": texts[is_test]}))
    auc = float(re.search(r"AUC ([\d.]+)", project.run("audit").out)[1])
    assert auc == pytest.approx(0.5, abs=0.06)
