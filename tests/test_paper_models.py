import gzip
import zipfile

import numpy as np
import pytest
from helpers import BAD, FILLER, GOOD, LINEAR, member, predictions, reviews

from outfold.config import Member
from outfold.data.cleaning import clean_texts
from outfold.data.glove import load_glove
from outfold.data.text import Text
from outfold.errors import InputError

WORDS = [*GOOD, *BAD, *FILLER[:30], ". . .", "selfie", "dog", "'s"]
VECTORS = np.random.default_rng(0).normal(0, 0.3, (len(WORDS), 8)).round(3)
VECTORS[:4, 0], VECTORS[4:8, 0] = 3, -3
GLOVE = "".join(f"{word} {' '.join(map(str, vector))}\n" for word, vector in zip(WORDS, VECTORS, strict=True))


@pytest.mark.parametrize(
    ("switch", "text", "expected"),
    [
        ({}, "I can't STOP", "I can't STOP"),
        ({"lowercase": True}, "I STOP", "i stop"),
        ({"shorten_repeats": True}, "sooooo 1000 good!!!", "soo 1000 good!!"),
        ({"clean": "ekphrasis"}, "we can’t STOP", "we can not <allcaps> STOP </allcaps>"),  # noqa: RUF001
        ({"clean": "ekphrasis"}, "#choosespain becuase Zorp", "choose spain because Zorp"),
        ({"clean": "ekphrasis"}, "greeeeat", "great <elongated>"),
        ({"clean": "stopwords"}, "this is a dog", "dog"),
        ({"clean": "ekphrasis"}, "dog's dgo, great.", "dog's dgo, great."),
        ({"clean": "spelling"}, "dog's dgo, great.", "dog 's dog , great ."),
        ({"clean": "spelling"}, "7" * 100_000, "7" * 100_000),
        ({"clean": "spelling"}, "#" + "a" * 100_000, "# " + "a" * 100_000),
    ],
    ids=range(11),
)
def test_each_cleaning_switch(tmp_path, monkeypatch, switch, text, expected):
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "glove.txt").write_text(GLOVE)
    glove = (tmp_path / "glove.txt", "digest") if switch.get("clean") == "spelling" else None
    assert clean_texts([Text((text,))], Member(model="x", **switch), tmp_path, glove) == [Text((expected,))]
    assert not list((tmp_path / "home").iterdir())


def test_dropping_duplicates_changes_the_model_but_no_row_loses_its_prediction(project):
    project.save("train.csv", reviews(90).assign(text=lambda table: table["text"][np.arange(90) % 80].to_numpy()))
    project.configure(LINEAR + member("once", like="tfidf", drop_duplicates=True))
    project.run("train")
    assert np.isfinite(predictions(project.oof("once"))).all()
    assert not np.allclose(predictions(project.oof("once")), predictions(project.oof("tfidf")))


def test_glove_loads_from_text_gz_and_zip(tmp_path):
    (tmp_path / "a.txt").write_text(GLOVE)
    (tmp_path / "b.gz").write_bytes(gzip.compress(GLOVE.encode()))
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        archive.writestr("small.txt", "the 1\n")
        archive.writestr("large.txt", GLOVE)
    for name in ("a.txt", "b.gz", "c.zip"):
        glove = load_glove(tmp_path / name, name, tmp_path)
        assert list(glove.rows) == WORDS
        np.testing.assert_allclose(glove.vectors, VECTORS, atol=1e-6)
    (tmp_path / "a.txt").write_text(GLOVE + "cut 1 2\n")
    with pytest.raises(InputError, match=f"line {len(WORDS) + 1}"):
        load_glove(tmp_path / "a.txt", "cut", tmp_path)


def reproduces_its_submission(project):
    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")
    np.testing.assert_allclose(
        project.table("again.csv")["stars"], project.table("submissions/toy-quick.csv")["stars"], atol=1e-3
    )


def test_the_bilstm_learns_and_reports_its_coverage(project):
    (project.root / "glove.txt").write_text(GLOVE)
    project.configure(
        member(
            "lstm", model="bilstm", glove="glove.txt", optimizer="adamw", lr=2e-3, epochs=6, batch_size=16, dropout=0.1
        )
    )
    assert "GloVe covers 8" in project.run().err
    assert project.summary()["targets"]["liked"]["auc"] > 0.8
    reproduces_its_submission(project)


def test_simpletransformers_trains_each_target_and_leaves_no_litter(project, checkpoint, monkeypatch, tmp_path_factory):
    pytest.importorskip("simpletransformers")  # It does not install beside the oldest versions.
    monkeypatch.chdir(current := tmp_path_factory.mktemp("current"))
    (project.root / "fold-300").symlink_to(checkpoint())
    project.configure(
        member("st", model="simpletransformers", backbone="fold-300", epochs=5, lr=3e-3, batch_size=16, max_length=16)
    )
    project.run()
    assert project.summary()["targets"]["liked"]["auc"] > 0.6
    assert not list(current.iterdir())
    assert len(list(project.root.glob("models/**/*.safetensors"))) == 3
    reproduces_its_submission(project)


def test_simpletransformers_refuses_row_weights(project, checkpoint):
    project.configure(member("st", model="simpletransformers", backbone=checkpoint(), balance_classes=True))
    assert "cannot weight rows" in project.refusal()
