import os
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import pytest
from helpers import LINEAR, member, reviews

ROWS = reviews(150).assign(other=reviews(150, 1)["text"], topic=np.arange(150) // 5, lang="en")
ROWS = ROWS.assign(
    grade=ROWS["mood"].map({"sad": 1, "flat": 2, "glad": 4}),
    rude=(ROWS["mood"] == "sad").astype(int),
    spam=ROWS["liked"].map({0: "ham", 1: "spam"}),
)


@pytest.mark.parametrize(
    ("inputs", "sample", "expected"),
    [
        (["text", "lang"], {"mood": "sad"}, {"mood": ("multiclass", "accuracy")}),
        (["text"], {"glad": 0.3, "sad": 0.3, "flat": 0.3}, {"mood": ("multiclass", "log_loss")}),
        (["text"], {"grade": 2}, {"grade": ("regression", "qwk")}),
        (["text"], {"rude": 0.5, "liked": 0.5}, {"rude": ("binary", "auc"), "liked": ("binary", "auc")}),
        (["text"], {"prediction": "ham"}, {"spam": ("binary", "accuracy")}),
        (["topic", "text", "other"], None, {"stars": ("regression", "rmse")}),
    ],
)
def test_init_then_run_gives_a_submission_like_the_sample(project, inputs, sample, expected):
    project.save("train.csv", ROWS[:120][["id", *inputs, *expected]])
    project.save("test.csv", ROWS[120:][["id", *inputs]])
    files = [project.root / "train.csv", project.root / "test.csv"]
    if sample:
        project.save("example.csv", ROWS[120:][["id"]].assign(**sample))
        files.append(project.root / "example.csv")
    assert "already exists" in project.call("init", *files, "--output", project.toml).err
    project.toml.unlink()
    assert project.call("init", *files, "--output", project.toml).code == 0
    written = tomllib.loads(project.toml.read_text())
    assert {name: (keys["kind"], keys["metric"]) for name, keys in written["targets"].items()} == expected
    assert written["text"] == (["text", "other"] if "other" in inputs else "text")
    assert written["folds"].get("group") == ("topic" if "topic" in inputs else None)
    project.run("run", "--members", "tfidf")
    path = project.root / "submissions/toy-members@tfidf.csv"
    submission = pd.read_csv(path)
    assert list(submission) == ["id", *(sample or expected)]
    if sample:
        assert list(submission.dtypes) == list(project.table("example.csv").dtypes)
    project.save("gold.csv", ROWS[120:])
    scores = project.run("score", path, "--gold", project.root / "gold.csv").out.split()[2::3][: len(expected)]
    for (_, metric), score in zip(expected.values(), map(float, scores), strict=True):
        assert score < 0.95 if metric in ("rmse", "log_loss") else score > 0.5


def test_predict_and_an_exported_folder_reproduce_the_submission(project, checkpoint, tmp_path_factory, untried):
    shutil.copytree(checkpoint(), project.root / "backbone")
    net = member("net", model="encoder", backbone="backbone", layers=[1, 3], lr=2e-3)
    project.configure(
        LINEAR + net + '[profiles.quick]\nmembers = ["tfidf", "net"]\nweights.stars = { tfidf = 1, net = 1 }'
    )
    project.run()
    expected, away = project.table("submissions/toy-quick.csv"), tmp_path_factory.mktemp("away")
    project.save("new.csv", project.table("test.csv")[::-1])
    (project.root / "train.csv").unlink()
    project.run("predict", project.root / "new.csv", "--output", project.root / "again.csv")
    pd.testing.assert_frame_equal(project.table("again.csv")[::-1].reset_index(drop=True), expected, atol=1e-5)
    project.run("export", "--output", away / "export")
    assert "not empty" in project.refusal("export", "--output", away / "export")
    for folder in ("backbone", "models"):
        shutil.rmtree(project.root / folder)
    environment = os.environ | {"HF_HOME": str(away / "empty")}
    subprocess.run(
        [sys.executable, away / "export/predict.py", project.root / "test.csv", "out.csv"],
        cwd=away,
        env=environment,
        check=True,
    )
    pd.testing.assert_frame_equal(pd.read_csv(away / "out.csv"), expected, atol=1e-5)
