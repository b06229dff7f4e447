import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import HEAD, LINEAR, member, predictions, reviews

from outfold import config
from outfold.workflows import pipeline


def test_a_run_writes_every_file_of_the_contract(project):
    shown = project.run().out
    assert "cross-fitted" in shown
    assert "toy-quick.html" in shown
    classes = ["pred_mood_flat", "pred_mood_glad", "pred_mood_sad"]
    assert list(project.oof("tfidf")) == ["fold", "liked", "pred_liked", "stars", "pred_stars", "mood", *classes]
    for part in ("dev", "test"):
        assert list(project.oof("tfidf", part)) == ["pred_liked", "pred_stars", *classes]
    record = json.loads((project.root / "oof/toy/tfidf.json").read_text())
    assert {"format", "settings", "hash", "libraries", "fold_scores", "seconds"} <= set(record)
    submission = project.table("submissions/toy-quick.csv")
    assert list(submission) == ["id", "liked", "stars", "mood"]
    assert set(submission["mood"]) <= {"sad", "flat", "glad"}
    liked = project.summary()["targets"]["liked"]
    assert liked["baseline"] < liked["cv"]
    assert liked["interval"][0] < liked["cv"] < liked["interval"][1]
    with zipfile.ZipFile(project.root / "submissions/toy-quick.zip") as archive:
        assert archive.namelist() == ["toy-quick.csv"]
    assert str(project.root) not in json.dumps(project.summary())
    folds = [pd.read_parquet(path) for path in project.root.glob("models/toy/tfidf/*/test-*")]
    np.testing.assert_allclose(
        np.mean(list(map(predictions, folds)), 0), predictions(project.oof("tfidf", "test")), atol=1e-8
    )


def test_odd_ids_and_texts_reach_the_submission(project):
    ids = ["007", "1234567890123456789", "1e5", "NA", "1.0"]
    project.save("test.csv", pd.DataFrame({"id": ids, "text": ["NA", "null", "None", "", "nan"]}))
    project.run()
    submission = pd.read_csv(project.root / "submissions/toy-quick.csv", dtype=str, keep_default_na=False)
    assert list(submission["id"]) == ids
    assert (submission != "").all().all()


def test_an_edit_redoes_exactly_the_jobs_that_depend_on_it(project):
    def trained():
        before = project.jobs()
        project.run("train")
        return sorted(int(path.name[4]) for path, time in project.jobs().items() if before.get(path) != time)

    assert trained() == [0, 1, 2]
    assert trained() == []
    others = sorted({0, 1, 2} - {project.table("folds/toy.csv")["fold"][1]})
    project.edit("train.csv", 1, "stars", 4.99)
    assert "outfold train" in project.refusal("blend")
    assert trained() == others
    project.edit("train.csv", 1, "text", "great great w1")
    assert trained() == others
    assert project.oof("tfidf")["stars"]["r001"] == 4.99
    before = project.oof("tfidf", "test")
    project.edit("test.csv", 0, "text", "awful awful awful")
    assert trained() == []
    assert list((project.oof("tfidf", "test") != before).any(axis=1)) == [True] + [False] * 19
    project.save("train.csv", project.table("train.csv")[::-1])
    project.configure(LINEAR, HEAD.replace('"f1"', '"mcc"'))
    assert trained() == []
    project.configure(LINEAR, HEAD.replace("[0, 5]", "[-1, 5]"))
    assert "outfold train" in project.refusal("blend")
    assert trained() == []
    project.configure(LINEAR + "c = 3")
    assert "outfold train" in project.refusal("submit")
    assert trained() == [0, 1, 2]
    project.edit("folds/toy.csv", 1, "fold", others[0])
    assert trained() == sorted({0, 1, 2} - {others[1]})


def test_results_move_to_another_folder_without_their_models(project, tmp_path_factory):
    project.run("train")
    moved = tmp_path_factory.mktemp("moved")
    shutil.copytree(project.root, moved, dirs_exist_ok=True, ignore=shutil.ignore_patterns("models"))
    assert "0 of 3" in project.call("run", moved / "toy.toml", "--workdir", moved).out
    assert not list(moved.glob("models/toy/*/fold*"))


def test_members_get_their_own_submission_and_old_files_are_kept(project):
    project.configure(LINEAR + member("stars", like="tfidf", word_ngrams=1, targets=["stars"]))
    project.run()
    assert list(project.summary()["targets"]["liked"]["weights"]) == ["tfidf"]
    old = [(project.root / name).read_bytes() for name in ("submissions/toy-quick.csv", "oof/toy/tfidf.oof.csv")]
    project.run("submit", "--members", "tfidf")
    assert (project.root / "submissions/toy-members@tfidf.csv").exists()
    assert not (project.root / "submissions/history").exists()
    project.configure(LINEAR + "alpha = 9")
    project.run()
    kept = [
        *project.root.glob("submissions/history/*/toy-quick.csv"),
        *project.root.glob("oof/toy/history/*/tfidf.oof.csv"),
    ]
    assert [path.read_bytes() for path in kept] == old


def test_bad_input_leaves_earlier_results_intact(project):
    project.run()
    results = [path for folder in ("folds", "oof", "submissions") for path in (project.root / folder).rglob("*.*")]
    before = [path.read_bytes() for path in results]
    project.edit("dev.csv", 0, "liked", "maybe")
    assert project.refusal("run").count("\n") == 1
    assert [path.read_bytes() for path in results] == before


def test_a_teammates_files_join_by_id_or_are_refused(project):
    project.run("train")
    oof, test = project.table("oof/toy/tfidf.oof.csv"), project.table("oof/toy/tfidf.test.csv")
    project.save("oof/toy/mate.test.csv", test[::-1])
    (project.root / "oof/toy/mate.oof.csv").write_text(oof[::-1].to_csv(sep=";", decimal=","))
    project.run("submit", "--members", "tfidf,mate")
    members = project.summary("members@mate+tfidf")["targets"]["stars"]["members"]
    assert members["mate"]["cv"] == pytest.approx(members["tfidf"]["cv"])
    for broken, words in [
        (oof.assign(fold=(oof["fold"] + 1) % 3), "same folds"),
        (oof[1:], "lacks 1 ids"),
        (oof.replace({"id": {"r000": "other"}}), "'other'"),
        (oof.rename(columns={"pred_mood_sad": "pred_mood_blue"}), "pred_mood_blue"),
        (oof.drop(columns="pred_mood_sad"), "pred_mood_sad"),
        (oof.assign(pred_liked=oof["pred_liked"] * 9), "probability"),
        (oof.assign(pred_stars=oof["stars"]), "needs a prediction"),
    ]:
        project.save("oof/toy/mate.oof.csv", broken)
        assert words in project.refusal("blend", "--members", "tfidf,mate")


def test_the_submission_follows_the_sample(project):
    project.configure(LINEAR, HEAD.replace('"accuracy"', '"log_loss"').replace('"f1"', '"auc"'))
    header = ["ID", "sad", "glad", "flat", "stars", "Liked"]
    sample = pd.DataFrame(0.5, range(20), header).assign(ID=project.table("test.csv")["id"][::-1].to_numpy())
    project.save("sample_submission.csv", sample.assign(extra=0))
    assert "'extra'" in project.refusal("run")
    project.save("sample_submission.csv", sample[1:])
    assert "lacks 1 ids" in project.refusal("run")
    assert not project.jobs()
    project.save("sample_submission.csv", sample)
    project.run()
    submission, expected = project.table("submissions/toy-quick.csv"), project.oof("tfidf", "test")[::-1]
    assert list(submission) == header
    assert list(submission["ID"]) == list(sample["ID"])
    np.testing.assert_allclose(submission[["sad", "Liked"]], expected[["pred_mood_sad", "pred_liked"]], atol=1e-8)


def test_hahackathon_is_scored_by_its_official_rules(project):
    header = "id,is_humor,humor_rating,humor_controversy,offense_rating\n"
    gold, mine = project.root / "gold.csv", project.root / "mine.csv"
    gold.write_text(header + "1,1,2,1,0\n2,1,3,0,1\n3,0,0,0,0\n4,0,,,2\n")
    mine.write_text(header + "4,0,5,1,0\n3,1,5,1,0\n2,0,2,1,1\n1,1,3,1,0\n")
    with (
        zipfile.ZipFile(project.root / "flat.zip", "w") as flat,
        zipfile.ZipFile(project.root / "nested.zip", "w") as nested,
    ):
        flat.write(mine, "mine.csv")
        nested.write(mine, "folder/mine.csv")
    expected = {"is_humor": 0.5, "humor_rating": 1.0, "humor_controversy": 2 / 3, "offense_rating": 1.0}
    for path in (mine, project.root / "flat.zip"):
        assert json.loads(project.call("score", "hahackathon", path, "--gold", gold, "--json").out) == pytest.approx(
            expected
        )
    assert "no folder" in project.call("score", "hahackathon", project.root / "nested.zip", "--gold", gold).err
    mine.write_text(mine.read_text().replace("2,0,2,", "2,0,,"))
    assert "line 4" in project.call("score", "hahackathon", mine, "--gold", gold).err


def test_test_labels_only_score_the_written_submission(project):
    project.run()
    before = (project.root / "submissions/toy-quick.csv").read_bytes()
    project.save("test.csv", project.table("test.csv").assign(liked=1, stars=2.0, mood="unheard-of"))
    assert ", test " not in project.run().out  # One value throughout is a placeholder.
    project.save("test.csv", reviews(20, 2, "t").assign(mood=["unheard-of", "unseen"] * 10))
    assert "accuracy, test 0.0000" in project.run().out
    assert (project.root / "submissions/toy-quick.csv").read_bytes() == before


def test_the_dev_protocols(project):
    project.configure(
        LINEAR
        + "".join(
            f'[profiles.{name}]\nmembers = ["tfidf"]\nprotocol = "{protocol}"\n'
            for name, protocol in (("a", "dev"), ("b", "folds+dev"))
        )
    )
    project.run("run", "--profile", "a")
    liked = project.summary("a")["targets"]["liked"]
    assert liked["cv"] is None
    assert liked["dev"] > 0.5
    assert list(project.oof("tfidf").index) == list(project.table("dev.csv")["id"])
    project.edit("dev.csv", 0, "text", project.table("train.csv")["text"][0])
    project.run("run", "--profile", "b")
    assert project.summary("b")["targets"]["liked"]["dev"] is None
    before = project.oof("tfidf")
    project.edit("dev.csv", 0, "stars", 5)
    project.run("train", "--profile", "b")
    changed = (project.oof("tfidf")["pred_stars"] != before["pred_stars"]).groupby(before["fold"]).any()
    assert list(changed) == [fold != before["fold"]["r000"] for fold in range(3)]  # A dev twin would leak.


def test_with_no_names_it_runs_what_has_data_or_else_the_samples(project):
    options = pipeline.Options(workdir=project.root)
    assert [space.name for space in pipeline.choose([], options)] == ["sample", "sample-dream"]
    assert "bash run.sh hahackathon --download" in project.capfd.readouterr().out
    assert project.call("run", "hahackathon", "--workdir", project.root).code == 2
    shutil.copytree(config.find("sample").with_suffix(""), project.root / "input/hahackathon")
    assert [space.name for space in pipeline.choose([], options)] == ["hahackathon"]


def test_help_and_the_later_stages_import_nothing_heavy(project):
    project.run("train")
    script = f"""
import sys
from outfold.cli.app import app
app(["--help"], standalone_mode=False)
assert not {{"pandas", "numpy", "pydantic"}} & set(sys.modules)
for stage in ("blend", "submit", "report"):
    app([stage, {str(project.toml)!r}, "--workdir", {str(project.root)!r}], standalone_mode=False)
assert "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_a_gpus_default_profile_is_named_when_it_lacks_its_dev_file(project, monkeypatch):
    monkeypatch.setattr("outfold.runs.selection.has_usable_gpu", lambda: True)
    profiles = '[profiles]\nquick = ["tfidf"]\nfull = { members = ["tfidf"], protocol = "folds+dev" }\n'
    project.configure(LINEAR + profiles, HEAD.replace('dev = "dev.csv"', ""))
    assert "the profile full has the protocol 'folds+dev'" in project.refusal("run")
    project.run("folds")
