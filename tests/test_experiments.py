import base64
import json
import re
import shutil
import subprocess
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import HEAD, LINEAR, member, reviews
from hypothesis import given
from hypothesis import strategies as st
from kinds import EXAMPLES, rows

import outfold
from outfold.runs import log
from outfold.runs.workspace import Workspace
from outfold.workflows.experiments.comparing import HeldOut
from outfold.workflows.experiments.deadline import OutOfTime, time_limit
from outfold.workflows.experiments.member_text import add_member, as_toml, parse_changes
from outfold.workflows.experiments.search import Search, Trial
from outfold.workflows.experiments.search_space import Range

STARS = HEAD.partition("[targets")[0] + '[targets.stars]\nkind = "regression"\nmetric = "rmse"\n'


def entries(project, kind):
    return [entry for entry in json.loads(project.run("log", "--json").out) if entry["kind"] == kind]


def stored(project):
    return {path: path.read_bytes() for path in (project.root / "oof").rglob("*") if path.is_file()}


def with_own_class(project, tune="", **settings):
    shutil.copy(Path(__file__).with_name("custom_models.py"), project.root)
    project.configure(member("near", model="custom_models:Neighbours", **settings) + tune, STARS)


def test_a_try_scores_its_fold_and_a_run_reuses_it_under_a_new_name(project):
    project.configure(LINEAR + member("letters", model="linear", word_ngrams=0), STARS)
    project.run("train")
    before, jobs = stored(project), project.jobs()
    out = project.run("try", "tfidf", "--set", "alpha=50", "--folds", "1").out
    assert stored(project) == before
    (tried,) = project.jobs().keys() - jobs.keys()
    assert "worse" in out
    assert "Added to the blend of letters, tfidf" in out

    project.toml.write_text(project.toml.read_text() + out[out.index("[members.") :])
    project.run("train")
    assert project.jobs()[tried.parents[1] / "tfidf-new" / tried.name] == project.jobs()[tried]
    oof = project.oof("tfidf-new").query("fold == 1").dropna()
    (entry,) = entries(project, "try")
    assert entry["scores"]["stars"] == pytest.approx(np.sqrt(np.mean((oof["stars"] - oof["pred_stars"]) ** 2)), 1e-5)
    assert entry["changes"] == {"alpha": 50}


def test_a_try_that_changes_nothing_differs_by_nothing(project):
    out = project.run("try", "tfidf", "--set", "c=10").out
    assert out.count("+0.0000 (+0.0000 to +0.0000)") >= 4  # Three targets, and all together.
    assert len(project.jobs()) == 1
    assert not stored(project)


def test_a_try_may_learn_from_the_unchanged_member(project, checkpoint):
    project.configure(member("net", model="encoder", backbone=checkpoint(), epochs=1, layers=[2, 3]), STARS)
    assert "outfold train" in project.refusal("try", "net", "--set", "pseudo_labels=net")
    project.run()
    project.run("try", "net", "--set", "pseudo_labels=net")
    assert len(project.jobs()) == 4
    assert "Training losses" in (project.root / "submissions/toy-quick.html").read_text()


@pytest.mark.parametrize("kind", ["ranked", "choice", "one_hot", "set names", "substring", "tags"])
def test_every_kind_of_target_is_tried_and_tuned(project, kind):
    EXAMPLES[kind].write(project, member("tfidf", model="choice_linear" if kind == "choice" else "linear"), rows(45))
    project.run("try", "tfidf", "--set", "seeds=[0, 1]")
    project.run("tune", "tfidf", "--trials", "1")
    for entry in (*entries(project, "try"), *entries(project, "tune")):
        assert 0 < entry["scores"][EXAMPLES[kind].target] <= 1
        assert " to " in entry["result"]


@pytest.mark.parametrize(
    ("arguments", "tune", "message"),
    [
        (["try", "tfidf", "--set", "alpah=3"], "", "Did you mean 'alpha'?"),
        (["try", "tfidf", "--set", "alpha"], "", "KEY=VALUE"),
        (["try", "tfidf", "--set", "alpha=-1"], "", "greater than 0"),
        (["try", "tfidf", "--set", "text={titel}"], "", "titel"),
        (["try", "tfidf", "--folds", "3"], "", "0 to 2"),
        (["try", "tfdif"], "", "Did you mean 'tfidf'?"),
        (["tune", "tfidf"], "alpah = [1, 2]", "Did you mean 'alpha'?"),
        (["tune", "tfidf"], "alpha = { low = 0, high = 2 }", "tune.tfidf.alpha cannot be 0"),
        (["tune", "tfidf"], "alpha = { low = 3, high = 2 }", "less than high"),
        (["tune", "tfidf"], "alpha = 3", "list of values"),
        (["tune", "tfidf", "--budget", "soon"], "", "not a time"),
        (["lb", "0.5"], "", "no finished submission"),
    ],
)
def test_bad_input_is_refused_before_any_training(project, arguments, tune, message):
    project.configure(f"{LINEAR}[tune.tfidf]\n{tune}\n")
    assert message in project.refusal(*arguments)
    assert not project.jobs()


def test_values_are_toml_or_bare_strings():
    given = ["lr=2e-4", "layers=[1, 2]", "pooling=cls", "text={a} = {b}", "weights.b=2"]
    changes = parse_changes(given, {"weights": {"a": 1}})
    assert changes == {"lr": 2e-4, "layers": [1, 2], "pooling": "cls", "text": "{a} = {b}", "weights": {"a": 1, "b": 2}}
    assert tomllib.loads(as_toml("a.b", "a", changes)) == {"members": {"a.b": {"like": "a", **changes}}}


def test_what_noise_adds_to_a_blend_is_not_flattered(project):
    """Thirty members of noise could fit the labels of these rows, if their weights saw them."""
    project.configure(LINEAR, STARS)
    space, random = Workspace(project.toml, project.root), np.random.default_rng(0)
    held_out = HeldOut(space, space.select(), [0])
    centre, scorer = np.nanmean(held_out.scorers["stars"].truth), held_out.scorers["stars"]
    members = {str(i): {"stars": centre + random.normal(0, 3, len(held_out.rows))} for i in range(30)}
    assert held_out.scores(held_out.answers(members))["stars"] > scorer.baseline()


def test_a_tune_finds_a_gain_on_unseen_folds_and_keeps_only_the_winner(project):
    project.configure("# Mine.\n" + LINEAR + "alpha = 100  # Too much.\n", STARS)
    text = project.toml.read_text()
    assert "Verdict: a gain" in project.run("tune", "tfidf", "--trials", "5").out
    assert project.toml.read_text().startswith(text)
    assert {fold for entry in entries(project, "trial") for fold in entry["folds"]} == {0}
    assert entries(project, "tune")[0]["folds"] == [1, 2]
    competition = Workspace(project.toml).competition
    assert competition.members["tfidf-tuned"].alpha < 100
    assert competition.profiles["quick"].members == ["tfidf"]
    jobs, text = project.jobs(), project.toml.read_text()
    assert sorted(job.parent.name for job in jobs) == ["tfidf"] * 3 + ["tfidf-tuned"] * 3

    project.run("tune", "tfidf", "--trials", "5")
    project.run("train", "--members", "tfidf,tfidf-tuned")
    assert (project.jobs(), project.toml.read_text(), len(entries(project, "trial"))) == (jobs, text, 5)


@pytest.mark.parametrize("head", [STARS, HEAD], ids=["one target", "three"])
def test_a_tune_reports_no_gain_on_noise(project, head):
    train = reviews(300)
    project.save("train.csv", train.assign(text=np.random.default_rng(0).permutation(train["text"])))
    project.configure(LINEAR + "alpha = 0.1\n", head)  # It overfits, so that learning less really scores better.
    assert "Verdict: no gain" in project.run("tune", "tfidf", "--trials", "6").out


def test_an_interrupted_tune_loses_no_trial_and_repeats_none(project, monkeypatch):
    with_own_class(project, "[tune.near]\nk = { low = 1, high = 7 }\n")
    propose = Search.propose

    def until_two(search):
        if len(search.trials) == 2:
            raise KeyboardInterrupt
        return propose(search)

    with monkeypatch.context() as patch:
        patch.setattr(Search, "propose", until_two)
        project.run("tune", "near", "--trials", "9", code=130)
    first = entries(project, "trial")
    assert "Every combination" in project.run("tune", "near", "--trials", "9").err
    trials = entries(project, "trial")
    assert trials[:2] == first
    assert sorted(entry["changes"]["k"] for entry in trials) == [1, 2, 3, 4, 6, 7]  # The class's own k is 5.


def test_a_failing_trial_does_not_end_the_search(project):
    with_own_class(project)
    assert "[tune.near]" in project.refusal("tune", "near")
    with_own_class(project, '[tune.near]\nfault = ["raises", "none"]\n')
    project.run("tune", "near")
    states = {entry["changes"]["fault"]: entry["state"] for entry in entries(project, "trial")}
    assert states == {"raises": "failed", "none": "complete"}


def test_a_built_in_competition_is_tuned_into_a_file_that_extends_it(project):
    before = Workspace("sample").toml.read_bytes()
    assert project.call("tune", "sample", "tfidf", "--trials", "1", "--workdir", project.root).code == 0
    assert Workspace("sample").toml.read_bytes() == before
    assert "tfidf-tuned" in Workspace(project.root / "sample-tuned.toml").competition.members


def test_a_trial_behind_the_median_is_pruned():
    done = [Trial({"k": k}, "complete", [gain, gain]) for k, gain in ((1, 0.1), (2, 0.3))]
    search = Search({"k": Range(low=1, high=9)}, {"k": 5}, done)
    assert search.is_hopeless(Trial({"k": 3}, gains=[0.05]))
    assert not search.is_hopeless(Trial({"k": 3}, gains=[0.2]))


@given(st.floats(1e-6, 10), st.floats(1.001, 100), st.booleans())
def test_proposals_stay_in_their_ranges(low, factor, is_log):
    search = Search({"x": Range(low=low, high=low * factor, log=is_log), "layers": [[0, 1], [1, 2]]}, {}, [])
    changes = search.propose().changes
    assert low <= changes["x"] <= low * factor
    assert changes["layers"] in ([0, 1], [1, 2])


def test_work_is_stopped_when_its_time_is_up(project):
    with pytest.raises(OutOfTime), time_limit(0.01):
        time.sleep(600)
    with pytest.raises(KeyboardInterrupt), time_limit(600):
        raise KeyboardInterrupt
    assert "larger --budget" in project.run("tune", "tfidf", "--budget", "1s", code=1).err


@pytest.mark.draws
def test_the_log_has_runs_with_their_changes_and_the_report_draws_the_leaderboard(project):
    project.configure(LINEAR, STARS)
    git = ["git", "-C", project.root, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    project.run()
    project.run("lb", "9")
    project.run("lb", "-0.7125")
    project.configure(LINEAR + "alpha = 1\n", STARS)
    project.run()
    table = outfold.load(project.toml, workdir=project.root).log()
    assert table["kind"].tolist() == ["run", "lb", "lb", "run"]
    assert table["changes"].tolist() == [{"tfidf": "added"}, {}, {}, {"tfidf.alpha": 1}]
    assert table["score_stars"].iloc[-1] == project.summary()["targets"]["stars"]["cv"]
    assert subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).startswith(table["commit"][0])
    assert "tfidf.alpha=1" in project.run("log").out
    page = (project.root / "submissions/toy-quick.html").read_text()
    assert "-0.7125" in page
    assert "9.0000" not in page
    assert b"leaderboard" in base64.b64decode(re.search('base64,([^"]+)', page)[1])


def test_the_log_survives_many_writers_and_a_torn_line(project):
    space = Workspace(project.toml, project.root)
    assert log.frame(space).empty
    log.append(space, "try", "first", scores={"stars": float("nan")})
    with log.path_of(space).open("ab") as file:
        file.write('{"time": "é'.encode()[:-1])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: log.append(space, "try", str(i), result="x" * 20_000), range(12)))
    log.path_of(space).parent.chmod(0o555)
    found = entries(project, "try")
    log.path_of(space).parent.chmod(0o755)
    assert sorted(entry["name"] for entry in found) == sorted(["first", *map(str, range(12))])
    assert found[0]["scores"] == {"stars": None}


@pytest.mark.parametrize(
    "members",
    [
        "",
        '[members]\ntfidf = { model = "linear" }\n',
        f'{LINEAR}[profiles]\na = ["tfidf"]\n[members.b]\nlike = "tfidf"\n',
    ],
    ids=["none", "inline", "out of order"],
)
def test_adding_the_winner_changes_no_other_member_or_profile(project, members):
    project.configure(members)
    space = Workspace(project.toml, project.root)
    assert add_member(space, "tfidf", {"c": 3}, "A remark.") == (project.toml, "tfidf-tuned")
    assert add_member(space, "tfidf", {"c": 4}, "A remark.") == (project.toml, "tfidf-tuned2")
    after = Workspace(project.toml).competition
    assert after.profiles == space.competition.profiles
    assert {name: after.members[name] for name in space.competition.members} == space.competition.members
    assert after.members["tfidf-tuned2"].c == 4


def test_trees_on_another_members_oofs_are_tried_and_tuned(project):
    pytest.importorskip("lightgbm")
    project.configure(LINEAR + member("trees", model="lightgbm", leaf_rows=5, rounds=60), STARS)
    project.run("train", "--members", "tfidf")
    assert "better" in project.run("try", "trees", "--set", "oofs=tfidf", "--folds", "0,1,2").out
    project.run("tune", "trees", "--trials", "2")
    assert [entry["state"] for entry in entries(project, "trial")] == ["complete"] * 2
