import pytest
from helpers import HEAD, LINEAR, member

from outfold import config
from outfold.cli import extras
from outfold.config import MODELS
from outfold.tasks import KINDS


@pytest.mark.parametrize(
    ("members", "words"),
    [
        (member("a", model="encoder", backbone="x", epoch=2), ["members.a.epoch", "'epochs'"]),
        (member("a", model="encodr"), ["members.a.model", "'encoder'"]),
        (member("a", model="encoder", backbon="x"), ["backbon", "'backbone'"]),
        (member("a", model="encoder"), ["members.a.backbone", "missing"]),
        (member("a", model="encoder", backbone="x", layers=[4, 2]), ["members.a", "less than"]),
        (member("a", model="encoder", backbone="x", lr=-1), ["members.a.lr", "-1"]),
        (member("a", model="linear", targets=["star"]), ["members.a.targets", "'stars'"]),
        (member("a", model="kkt", backbone="x"), ["members.a", "cannot learn"]),
        (member("a", like="b") + member("b", like="a"), ["circle"]),
        (member('"../a"', model="linear"), ["file name"]),
        (LINEAR + '[profiles]\nquick = ["tfidff"]', ["tfidff", "'tfidf'"]),
        (LINEAR + "[profiles.p]\nmembers = ['tfidf']\nweights.liked = {other = 1}", ["profiles.p.weights.liked"]),
        (member("a", model="linear", targets=["liked"]), ["covers stars"]),
        ("[members\n", ["not valid TOML", "line"]),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(project, members, words):
    project.configure(members)
    message = project.refusal("run")
    assert all(word in message for word in words), message
    assert not (project.root / "folds").exists()


@pytest.mark.parametrize(
    ("old", "new", "word"), [("count", "cuont", "'count'"), ('"f1"', '"rmse"', "binary"), ("zip", "zipp", "'zip'")]
)
def test_every_table_refuses_what_it_does_not_know(project, old, new, word):
    project.configure(LINEAR, HEAD.replace(old, new))
    assert word in project.refusal()


def test_a_toml_file_extends_a_built_in_competition(project):
    project.configure(member("mine", like="tfidf", c=1.0), 'extends = "sample"\n')
    project.run("train", "--members", "mine")
    assert len(project.table("oof/sample/mine.oof.csv")) == 240


@pytest.mark.parametrize("name", config.built_in_names())
def test_built_in_profiles_list_only_members_that_exist(name):
    competition = config.load(config.find(name))
    assert {member for its in competition.profiles.values() for member in its.members} == set(competition.members)
    assert name.startswith("sample") or set(competition.profiles) >= {"quick", "full", "large", "paper"}


def test_run_sh_learns_which_extras_a_run_needs():
    assert extras.needed(["hahackathon"]) == extras.needed(["--help"]) == extras.needed(["--profile"]) == []
    assert extras.needed(["hahackathon", "--profile", "paper"]) == ["bilstm", "cleaning", "simpletransformers"]
    assert extras.needed(["--members", "bilstm-raw", "--ray"]) == ["bilstm", "ray"]


def test_the_manual_names_every_setting():
    manual = (config.find("sample").parents[4] / "docs").glob("*.md")
    text = "".join(path.read_text() for path in manual)
    kinds = [
        *map(config.settings_class, MODELS),
        *KINDS.values(),
        config.Competition,
        config.Files,
        config.Folds,
        config.Profile,
    ]
    assert {key for kind in kinds for key in kind.model_fields if f"`{key}`" not in text} == set()
