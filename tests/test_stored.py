"""What is on disk: whether it is current and whole, what may replace it, and what earlier releases wrote."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from helpers import HEAD, LINEAR, member
from huggingface_hub.errors import GatedRepoError

import outfold
from outfold import config, files
from outfold.backbones import hub
from outfold.errors import InputError
from outfold.runs.cluster import share
from outfold.runs.member_files import job_digest

STARS = HEAD.partition("[targets.liked]")[0] + '[targets.stars]\nkind = "regression"\nmetric = "rmse"\n'
COUNTER = """
import numpy as np
import outfold
from lists import moods

class Counter(outfold.Model):
    def fit(self, items, labels, training):
        pass

    def predict(self, items):
        return {"stars": np.array([text.count(moods.WORD) for text in items], float)}
"""


def write_counter(project, word, head=STARS):
    (project.root / "lists").mkdir(exist_ok=True)
    (project.root / "lists/moods.py").write_text("from .words import WORD\n")
    (project.root / "lists/words.py").write_text(f"WORD = {word!r}\n")
    (project.root / "counter.py").write_text(COUNTER)
    project.configure(member("mine", model="counter:Counter"), head)


def predict(project, output="again.csv", code=0):
    return project.run("predict", project.root / "test.csv", "--output", project.root / output, code=code)


def load(project, **options):
    return outfold.load(project.toml, workdir=project.root, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_edited_helper_module_is_stale_for_every_command(project):
    write_counter(project, "great")
    project.run("train")
    project.run("submit")
    write_counter(project, "awful")
    assert "stale" in project.run("status").out.splitlines()[2]
    assert "outfold train" in project.refusal("submit")
    assert "has changed" in predict(project, code=2).err
    with pytest.raises(InputError, match="outfold train"):
        load(project)
    project.run("train")
    assert list(project.oof("mine")["pred_stars"]) == list(project.table("train.csv")["text"].str.count("awful"))


def test_a_backbone_may_be_absent_but_not_edited(project, checkpoint):
    backbone = shutil.copytree(checkpoint(), project.root / "backbone")
    project.configure(member("ridge", model="frozen", backbone=backbone), STARS)
    project.run("train")
    (backbone / "modules.json").write_text("[]")
    project.run("blend")
    (backbone / "config.json").write_text((backbone / "config.json").read_text() + "\n")
    assert "outfold train" in project.refusal("blend")
    shutil.rmtree(backbone)
    assert load(project).members == ["ridge"]


def test_a_profile_takes_only_members_trained_under_its_protocol(project):
    profiles = '[profiles.quick]\nmembers = ["tfidf"]\n[profiles.final]\nmembers = ["tfidf"]\nprotocol = "folds+dev"\n'
    project.configure(LINEAR + profiles, STARS)
    project.run("train")
    assert "protocol 'folds'," in project.refusal("submit", "--profile", "final")
    project.run("train", "--profile", "final")
    assert "protocol 'folds+dev'," in project.refusal("submit")
    assert load(project).members == ["tfidf"]


def test_predict_reads_the_trained_columns_and_replaces_no_input_or_result(project):
    project.configure(LINEAR, STARS)
    project.run("train")
    project.run("submit")
    before = contents(project.root)
    (project.root / "link.csv").symlink_to("dev.csv")
    for name in ("train.csv", "test.csv", "link.csv", "toy.toml", "submissions/toy-quick.csv", "folds/toy.csv"):
        assert "would be lost" in predict(project, name, code=2).err
    assert before.items() <= contents(project.root).items()
    project.configure(LINEAR, STARS.replace('text = "text"', 'text = "title"'))
    predict(project)
    assert project.table("again.csv").equals(project.table("submissions/toy-quick.csv"))


def test_reading_commands_write_nothing_to_a_read_only_folder(project, monkeypatch, tmp_path_factory):
    project.configure(LINEAR, STARS)
    project.run("train")
    project.run("submit")
    project.run("clean")
    shutil.rmtree(project.root / "oof/toy/blends")
    before, access = contents(project.root), os.access  # File modes would not stop root.
    monkeypatch.setattr(
        os,
        "access",
        lambda path, mode: access(path, mode) and not (mode & os.W_OK and Path(path).is_relative_to(project.root)),
    )
    project.run("status")
    assert "blend" in load(project).leaderboard().index
    predict(project, tmp_path_factory.mktemp("elsewhere") / "again.csv")
    assert contents(project.root) == before


def test_damage_that_keeps_a_file_readable_is_found_and_mended(project):
    def overwrite(pattern, start, content):
        path = next(project.root.glob(pattern))
        whole = path.read_bytes()
        path.write_bytes(whole[:start] + content + whole[start + len(content) :])

    project.configure(LINEAR, STARS)
    project.run("train")
    project.run("submit")
    good, jobs = (project.root / "submissions/toy-quick.csv").read_bytes(), project.jobs()
    overwrite("oof/toy/tfidf.test.csv", -14, b"000000")
    assert "damaged" in project.refusal("submit")
    project.run("train")
    assert project.jobs() == jobs
    overwrite("models/toy/tfidf/fold0*/weights*", -400, bytes(300))
    assert "damaged" in predict(project, code=2).err
    assert "1 of 3" in project.run("train").out
    for name, foreign in {
        "submissions/toy-notes.json": ["a"],
        "oof/toy/notes.json": 3,
        "oof/toy/blends/quick.json": {},
    }.items():
        (project.root / name).write_text(json.dumps(foreign))
    project.run("clean", "--stale")
    project.run("submit")
    predict(project)
    assert (
        (project.root / "submissions/toy-quick.csv").read_bytes() == (project.root / "again.csv").read_bytes() == good
    )


def test_a_cache_file_with_other_bytes_is_made_again(tmp_path):
    def fetch():
        return files.cached(tmp_path / "kept", lambda path: path.write_text("right"), Path.read_text)

    fetch()
    (tmp_path / "kept").write_text("mangled")
    assert fetch() == "right"


def test_a_teammates_labels_and_folds_are_checked(project):
    project.run("train")
    oof = project.table("oof/toy/tfidf.oof.csv")
    shutil.copy(project.root / "oof/toy/tfidf.test.csv", project.root / "oof/toy/mate.test.csv")
    for wrong in (oof.assign(liked=1 - oof["liked"]), oof.assign(mood="sad"), oof.assign(stars=oof["stars"] + 1)):
        project.save("oof/toy/mate.oof.csv", wrong)
        assert "same labels" in project.refusal("blend", "--members", "tfidf,mate")
    assert load(project).members == ["tfidf"]
    oof.loc[oof["fold"] == 1, oof.filter(like="pred_").columns] = 1 / 3
    project.save("oof/toy/mate.oof.csv", oof.round({"stars": 2}))
    project.run("submit", "--members", "tfidf,mate", code=1)
    assert "fold 1 collapsed" in project.summary("members@mate+tfidf")["left_out"]["mate"]


def test_an_export_carries_the_users_modules_or_is_refused(project, tmp_path_factory):
    (project.root / "after.py").write_text("def shift(values, rows):\n    return values + 1\n")
    write_counter(project, "great", STARS + 'postprocess = "after:shift"\n')
    project.run("train")
    project.run("submit")
    home = tmp_path_factory.mktemp("exported")
    project.run("export", "--output", home / "good")
    with (project.root / "counter.py").open("a") as source:
        source.write("from pathlib import Path\nPath(__file__).with_name('dev.csv').read_text()\n")
    expected = project.table("submissions/toy-quick.csv")
    project.run("train")
    project.run("submit")
    assert "dev.csv" in project.refusal("export", "--output", home / "bad")
    assert [path.name for path in home.iterdir()] == ["good"]
    shutil.rmtree(project.root / "lists")
    subprocess.run([sys.executable, "good/predict.py", project.root / "test.csv", "out.csv"], cwd=home, check=True)
    pd.testing.assert_frame_equal(pd.read_csv(home / "out.csv"), expected)


def test_a_run_that_is_cut_off_leaves_an_entry_and_spares_a_finished_one(project):
    shutil.copy(Path(__file__).with_name("custom_models.py"), project.root)
    entry = project.root / "submissions/toy-quick.csv"

    def cut_off(k):
        (project.root / f"{k}").mkdir()
        late = member("late", model="custom_models:Neighbours", fault="disk", notes=project.root / f"{k}", k=k)
        project.configure(LINEAR + late, STARS)
        project.run(code=1)

    cut_off(3)
    np.testing.assert_allclose(pd.read_csv(entry)["stars"], project.oof("tfidf", "test")["pred_stars"])
    project.run()
    assert not (project.root / "submissions/history").exists()
    finished = entry.read_bytes()
    cut_off(4)
    assert entry.read_bytes() == finished
    assert entry.with_name("toy-quick@interim.csv").exists()
    project.run("run")
    assert not list(entry.parent.glob("*interim*"))


def test_a_users_class_stored_by_0_2_0_opens_whole(project):
    shutil.copytree(Path(__file__).parent / "stored/own_class", project.root, dirs_exist_ok=True)
    os.utime(project.root / "word_list.py", (0, 0))  # A checkout does not keep the files' times.
    stored, jobs = project.table("submissions/toy-quick.csv"), project.jobs()
    for _ in range(2):  # Before and after its records are brought up to date.
        predict(project)
        pd.testing.assert_frame_equal(project.table("again.csv"), stored, atol=1e-6)
        project.run("train")
        project.run("submit")
    assert project.jobs() == jobs
    assert not (project.root / "oof/toy/history").exists()
    (project.root / "word_list.py").write_text('GOOD = {"great"}\n')
    assert "2 of 2" in project.run("train").out


def test_a_released_built_in_member_keeps_its_settings():
    """With other settings under its name, the OOFs that users stored would turn stale. A new recipe gets a new name."""
    members = {name: config.load(config.find(name)).members for name in config.built_in_names()}
    for line in (Path(__file__).parent / "stored/built_in_members.jsonl").read_text().splitlines():
        released = json.loads(line)
        today = members[released["competition"]][released["member"]]
        assert today.model_dump(mode="json", exclude_defaults=True) == released["settings"], released["member"]


def test_a_backbones_hash_ignores_stray_files_and_old_jobs_keep_their_names(checkpoint, tmp_path):
    backbone = shutil.copytree(checkpoint(), tmp_path / "backbone")
    plain = job_digest("backbone", backbone, [])
    (backbone / "modules.json").write_text("[]")
    old = files.digest({file.name: files.digest_file(file) for file in backbone.iterdir()})
    (backbone / "train_notes.txt").write_text("")
    assert job_digest("backbone", backbone, []) == plain != old
    assert job_digest("backbone", backbone, [({"digests": {"backbone": old}}, 0)]) == old


def test_a_download_is_tried_again_unless_it_is_gated(checkpoint, tmp_path, monkeypatch):
    gated = GatedRepoError("gated", response=httpx.Response(403, request=httpx.Request("GET", "http://localhost")))
    faults = [gated, None, ConnectionError("dropped")]

    def download(*_, **__):
        if fault := faults.pop():
            raise fault
        return checkpoint()

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr(files, "_RETRY_PAUSES", (0, 0))
    assert hub.locate("some/model", tmp_path) == checkpoint()
    with pytest.raises(InputError, match="Accept its licence"):
        hub.locate("some/model", tmp_path)


def test_an_endless_hub_timeout_is_cut_to_one_that_a_connection_can_wait_for(checkpoint, tmp_path, monkeypatch):
    from huggingface_hub import constants

    def download(*_, **__):
        assert 0 < 1000 * constants.HF_HUB_ETAG_TIMEOUT < 2**31  # Milliseconds, as the system takes them.
        return folder

    folder = checkpoint()
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    assert hub.locate("some/model", tmp_path) == folder


def test_only_jobs_that_can_use_a_gpu_reserve_one():
    nodes = [{"CPU": 8.0, "GPU": 2.0}]
    assert share(nodes, 5, may_use_gpu=True) == {"num_gpus": 1, "num_cpus": 4}
    assert share(nodes, 5, may_use_gpu=False) == {"num_cpus": 1}
