"""The exported notebook, in a mock of Kaggle's folders."""

import gzip
import json
import os
import shutil
import subprocess
import sys
import zipfile
from collections import Counter
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
from helpers import HEAD, LINEAR, member, reviews
from kinds import EXAMPLES, rows

from outfold.delivery import chunks, exporting, inference, masking
from outfold.delivery.kaggle_run import submit
from outfold.delivery.trial import made_up_rows
from outfold.errors import InputError

# Run before the notebook's code: Kaggle's image may lack these packages, and has no network.
KAGGLE = """
import socket, sys
sys.modules.update(dict.fromkeys(["optuna", "tomlkit", "pooch", "textblob", "matplotlib", "openpyxl", "outfold.cli"]))
def refuse(*arguments):
    raise SystemExit("the notebook used the network")
socket.socket.connect = socket.getaddrinfo = refuse
"""
RULES = """
import numpy as np
def error(labels, answers):
    return float(np.abs(labels - answers).mean())
def centre(values, rows):
    return values - values.mean() + 2.5
"""


def blend_of(*names, target="stars"):
    weights = ", ".join(f"{name} = 1" for name in names)
    return f"[profiles.quick]\nmembers = {json.dumps(names)}\nweights.{target} = {{ {weights} }}\n"


def save(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(path, index=False)


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture
def kaggle(tmp_path_factory):
    return tmp_path_factory.mktemp("kaggle")


def test_the_notebook_predicts_a_hidden_file_100_times_the_placeholder(project, checkpoint, kaggle, untried):
    (project.root / "rules.py").write_text(RULES)
    head = HEAD.replace('metric = "rmse"', 'metric = "rules:error"\npostprocess = "rules:centre"')
    net = member("net", model="encoder", backbone=checkpoint(), layers=[2, 3], lr=2e-3, epochs=1)
    pooled = member("pooled", model="frozen", backbone=checkpoint(), layer=2)
    project.configure(LINEAR + net + pooled + blend_of("tfidf", "net", "pooled"), head)
    project.run("train")
    project.run("submit")
    export = kaggle / "input/datasets/ann/toy-outfold-models/1"
    said = project.run("export", "--output", export, "--rows", "2000", "--user", "ann", "--slug", "toy-contest").out
    notebook = json.loads((export / "notebook.ipynb").read_text())
    introduction, program = ("".join(cell["source"]) for cell in notebook["cells"][:2])
    assert "for 2,000 rows" in said
    assert "for 2,000 rows" in introduction
    kernel = json.loads((export / "kernel-metadata.json").read_text())
    assert kernel["dataset_sources"] == [json.loads((export / "dataset-metadata.json").read_text())["id"]]
    assert (kernel["competition_sources"], kernel["enable_internet"]) == (["toy-contest"], False)
    assert len(list(export.glob("files/*/model.safetensors"))) == 1

    hidden = reviews(2000, 5, "h")[["id", "text"]]
    sample = project.table("submissions/toy-quick.csv").iloc[[0] * 2000].assign(id=hidden["id"].to_numpy()[::-1])
    save(kaggle / "input/competitions/toy-contest/test.csv", hidden)
    save(kaggle / "input/competitions/toy-contest/sample_submission.csv", sample)
    save(kaggle / "input/datasets/ann/a-copy/test.csv", project.table("test.csv"))
    project.run("predict", kaggle / "input/competitions/toy-contest/test.csv", "--output", project.root / "whole.csv")
    shutil.rmtree(project.root / "models")
    (project.root / "rules.py").unlink()
    before = contents(kaggle / "input")
    for path in before:
        path.chmod(0o555 if path.is_dir() else 0o444)
    places = {"OUTFOLD_KAGGLE_INPUT": "input", "OUTFOLD_KAGGLE_WORKING": "working", "HF_HOME": "empty"}
    environment = os.environ | {name: str(kaggle / place) for name, place in places.items()} | {"PYTHONPATH": ""}
    code = f"{KAGGLE}{program}\nassert sys.modules['outfold'].__file__.startswith(str(export))"
    subprocess.run([sys.executable, "-c", code], cwd=kaggle, env=environment, check=True)

    expected = project.table("whole.csv")[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(project.table(kaggle / "working/submission.csv"), expected, atol=1e-5)
    assert [file.name for file in (kaggle / "working").iterdir()] == ["submission.csv"]
    assert contents(kaggle / "input") == before
    if find_spec("nbformat"):
        import_module("nbformat").validate(notebook)


@pytest.mark.parametrize(
    "name", ["binary", "regression", "ranked", "choice", "one_hot named", "set names", "substring", "numbered tags"]
)
def test_every_kind_follows_the_hidden_sample_in_chunks(project, kaggle, untried, monkeypatch, name):
    example = EXAMPLES[name]
    example.write(project, '[members.tfidf]\nmodel = "linear"\n', rows(45))
    project.run("train")
    project.run("submit")
    expected = project.table("submissions/toy-quick.csv").sample(frac=1, random_state=0, ignore_index=True)
    save(kaggle / "input/contest/sample_submission.csv", expected)
    shutil.move(project.root / "test.csv", kaggle / "input/contest")
    project.run("export", "--output", kaggle / "input/models")
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 2000)
    written = submit(kaggle / "input/models", kaggle / "input", kaggle)
    pd.testing.assert_frame_equal(project.table(written), expected, atol=1e-5)
    ensemble = inference.from_export(kaggle / "input/models")
    assert len(ensemble.predict(made_up_rows(ensemble))) == 2


def test_chunks_load_each_fold_once_share_the_lower_layers_and_leave_no_pile(project, checkpoint, monkeypatch):
    from outfold.backbones import cache
    from outfold.backbones.decoder import backbone
    from outfold.members.decoder import Decoder

    project.configure(member("llm", model="decoder", backbone=checkpoint("llama"), layers=[2, 3], lora=2, epochs=1))
    project.run("train")
    project.run("submit")
    calls, stored = Counter(), []

    def count(owner, name):
        function = getattr(owner, name)

        def counted(*arguments, **keywords):
            calls[name] += 1
            stored.append(len(list(project.root.glob("models/.cache/tmp*/states/*.npy"))))
            return function(*arguments, **keywords)

        monkeypatch.setattr(owner, name, counted)

    for owner, name in ((Decoder, "load"), (Decoder, "predict"), (cache, "infer"), (backbone, "load_language_model")):
        count(owner, name)
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 1000)
    project.run("predict", project.root / "test.csv", "--output", project.root / "out.csv")
    assert calls.pop("load_language_model", 0) <= 1
    assert calls == {"load": 3, "infer": 5, "predict": 15}
    assert max(stored) == 2
    assert not list(project.root.glob("models/.cache/tmp*"))
    pd.testing.assert_frame_equal(project.table("out.csv"), project.table("submissions/toy-quick.csv"), atol=1e-3)

    monkeypatch.setattr(chunks, "HELD_BYTES", 0)
    project.run("predict", project.root / "test.csv", "--output", project.root / "tight.csv")
    assert calls["load"] == 3 + 15
    assert project.table("tight.csv").equals(project.table("out.csv"))


def test_the_test_file_is_told_from_others(project, kaggle, untried):
    project.run("train")
    project.run("submit")
    input, hidden = kaggle / "input", reviews(7, 5, "h")[["id", "text"]]
    assert "Expect about 11 min for 10,000 rows" in project.run("export", "--output", input / "models").out

    def ids(**options):
        return project.table(submit(input / "models", input, kaggle, **options))["id"].tolist()

    with pytest.raises(InputError, match="Add the competition"):  # The export's own samples have a test.csv.
        ids()
    save(input / "a-copy/test.csv", project.table("test.csv"))
    save(input / "other-columns/test.csv", hidden.rename(columns={"text": "tweet"}))
    save(input / "contest/deep/test.csv.gz", hidden)
    assert ids() == hidden["id"].tolist()
    save(input / "rival/test.csv", hidden[:3])
    with pytest.raises(InputError, match="Set TEST_FILE"):
        ids()
    assert len(ids(test_file=input / "rival/test.csv")) == 3
    save(input / "contest/deep/sample_submission.csv", project.table("submissions/toy-quick.csv"))  # It does not fit.
    assert ids() == hidden["id"].tolist()
    save(input / "competitions/contest/test.csv", hidden[["id"]])
    with pytest.raises(InputError, match="no column 'text'"):
        ids()


def test_half_stores_the_networks_in_16_bits(project, checkpoint, kaggle, untried, monkeypatch):
    project.configure(member("net", model="encoder", backbone=checkpoint(), layers=[2, 3], lr=2e-3, epochs=1))
    project.run("train")
    project.run("submit")
    monkeypatch.setattr(exporting, "KAGGLE_BYTES", 1000)
    assert "--half" in project.run("export", "--output", kaggle / "full").err
    project.run("export", "--output", kaggle / "half", "--half")
    for part in ("models", "files"):
        assert chunks.bytes_under(kaggle / "half" / part) < 0.7 * chunks.bytes_under(kaggle / "full" / part)
    project.call("predict", kaggle / "half", project.root / "test.csv", "--output", project.root / "out.csv")
    expected = project.table("submissions/toy-quick.csv")["stars"]
    pd.testing.assert_series_equal(project.table("out.csv")["stars"], expected, atol=0.01)


def test_archives_are_masked_and_come_back(tmp_path):
    with zipfile.ZipFile(tmp_path / "pytorch_model.bin", "w") as archive:
        archive.writestr("data.pkl", "weights")
    (tmp_path / "words.txt.gz").write_bytes(gzip.compress(b"words"))
    (tmp_path / "plain.txt").write_text("plain")
    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    masking.mask_archives(tmp_path)
    assert sorted(file.name for file in tmp_path.iterdir()) == [
        "plain.txt",
        "pytorch_model.bin.masked",
        "words.txt.gz.masked",
    ]
    assert not any(map(zipfile.is_zipfile, tmp_path.iterdir()))
    assert {file.name: file.read_bytes() for file in masking.unmasked(tmp_path).iterdir()} == before


def test_a_stack_gets_each_chunks_own_rows(project, monkeypatch):
    pytest.importorskip("lightgbm")
    project.configure(LINEAR + member("trees", model="lightgbm", oofs="tfidf") + blend_of("trees"))
    project.save("test.csv", project.table("test.csv")[::-1])
    project.run("train")
    project.run("submit")
    monkeypatch.setattr(chunks, "CHUNK_CHARACTERS", 1000)
    project.run("predict", project.root / "test.csv", "--output", project.root / "out.csv")
    pd.testing.assert_frame_equal(project.table("out.csv"), project.table("submissions/toy-quick.csv"), atol=1e-5)


def test_what_0_2_0_stored_is_exported_without_its_test_file(project, kaggle):
    shutil.copytree(Path(__file__).parent / "stored/own_class", project.root, dirs_exist_ok=True)
    shutil.move(project.root / "test.csv", kaggle)
    assert "made-up rows" in project.run("export", "--output", kaggle / "export").out
    project.call("predict", kaggle / "export", kaggle / "test.csv", "--output", kaggle / "out.csv")
    pd.testing.assert_frame_equal(project.table(kaggle / "out.csv"), project.table("submissions/toy-quick.csv"))
