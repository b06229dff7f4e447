import multiprocessing
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import HEAD, LINEAR, member

from outfold import cli


@pytest.fixture
def mine(project):
    shutil.copy(Path(__file__).with_name("custom_models.py"), project.root)
    return lambda **settings: member("mine", model="custom_models:Neighbours", notes=project.root, **settings)


def test_a_users_class_is_a_member_and_its_source_is_hashed(project, mine):
    project.configure(mine(kk=3))
    assert "'k'" in project.refusal("run")
    project.configure(mine(k=3))
    project.run()
    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")
    assert project.table("again.csv").equals(project.table("submissions/toy-quick.csv"))
    with (project.root / "custom_models.py").open("a") as source:
        source.write("# edited\n")
    assert "3 of 3" in project.run("train").out


def test_a_collapsed_fold_is_tried_with_another_seed(project, mine):
    project.configure(mine(fault="collapses once"))
    assert project.run("train").err.count("same answer") == 1
    assert project.oof("mine").groupby("fold")["pred_stars"].std().min() > 0.1


@pytest.mark.parametrize(("fault", "cause"), [("collapses", "collapsed"), ("raises", "no luck")])
def test_a_failed_member_is_left_out_and_the_run_says_so(project, mine, fault, cause):
    project.configure(mine(fault=fault) + LINEAR)
    assert cause in project.run(code=1).err
    assert cause in project.summary()["left_out"]["mine"]
    assert list(project.summary()["targets"]["liked"]["weights"]) == ["tfidf"]


@pytest.mark.parametrize(("fault", "code", "words"), [("disk", 1, "disk is full"), ("interrupt", 130, "same command")])
def test_a_stopped_run_says_how_to_go_on_and_does(project, mine, fault, code, words):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
    project.configure(mine(fault=fault))
    assert words in project.run(code=code).err
    assert "2 of 3" in project.run().out


@pytest.mark.parametrize("room", [20_000, 130_000])
def test_a_write_that_runs_out_of_room_loses_nothing(project, checkpoint, monkeypatch, room):
    monkeypatch.setattr("outfold.training.checkpoint.EVERY_SECONDS", 0)
    project.configure(member("net", model="encoder", backbone=checkpoint(), layers=[1, 3], epochs=1))
    project.run("folds")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        result = project.call("train", project.toml, "--workdir", project.root)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "disk is full" in result.err
    assert "damaged" not in project.run("train").err
    assert not list(project.root.rglob(".partial*"))


def test_damaged_weights_and_predictions_are_made_again(project):
    project.run()
    before = (project.root / "submissions/toy-quick.csv").read_bytes()
    for pattern in ("toy/tfidf/fold0*/weights*", "toy/tfidf/fold1*/test-*", ".cache/ngrams/*.npz"):
        for path in project.root.glob(f"models/{pattern}"):
            path.write_bytes(path.read_bytes()[:100])
    assert "damaged" in project.refusal("predict", project.root / "test.csv", "--output", project.root / "x.csv")
    result = project.run()
    assert "2 of 3" in result.out
    assert "damaged" in result.err
    assert (project.root / "submissions/toy-quick.csv").read_bytes() == before


def test_two_runs_in_one_folder_share_the_work(project):
    runs = [project.start("train") for _ in range(2)]
    logs = [run.communicate()[1] for run in runs]
    assert [run.returncode for run in runs] == [0, 0]
    assert "".join(logs).count("finished after") == 3


def test_status_and_clean(project):
    project.run()
    project.configure(LINEAR + "c = 1")
    assert project.run("status").out.splitlines()[2].split()[:5] == ["tfidf", "stale", "0", "3", "3"]
    project.run("train")
    project.run("clean", "--stale")
    assert len(project.jobs()) == 6  # The submission still uses the first three.
    assert not (project.root / "models/.cache").exists()
    project.run()
    project.run("clean")
    assert len(project.jobs()) == 6
    project.run("clean", "--stale")
    assert project.run("status").out.splitlines()[2].split()[:5] == ["tfidf", "current", "3", "0", "0"]
    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")


def run_until(toml, workdir, fatal, seen):
    """A run that is killed at its `fatal`th file operation in the work folder."""
    from outfold.analysis import figures
    from outfold.runs import machine
    from outfold.training import checkpoint

    def count(event, arguments):
        if event in ("open", "os.rename", "os.remove") and str(arguments[0]).startswith(str(workdir)):
            seen.value += 1
            if seen.value == fatal:
                os.kill(os.getpid(), signal.SIGKILL)

    checkpoint.EVERY_SECONDS = 0
    # Drawing and timing the machine would take longer than all the rest, and touch no file.
    figures._image = lambda figure: ""
    machine.measure = lambda int8: machine.Machine("cpu", 1e11, 1, 1e10)
    sys.addaudithook(count)
    cli.main(["run", str(toml), "--workdir", str(workdir)])


def test_a_run_killed_at_any_moment_resumes_to_the_same_submission(project, checkpoint):
    net = member(
        "net", model="encoder", backbone=checkpoint(), layers=[2, 3], epochs=1, batch_size=16, lr=1e-3, dropout=0.1
    )
    project.configure(
        LINEAR + net,
        HEAD.partition("[targets.liked]")[0].replace("count = 3", "count = 2")
        + '[targets.stars]\nkind = "regression"\nmetric = "rmse"\n',
    )
    context = multiprocessing.get_context("forkserver")  # Imports once, so that many runs stay quick.
    heavy = [
        "outfold.workflows.pipeline",
        "outfold.members.networks.pooled",
        "outfold.training.loop",
        "outfold.backbones.cache",
        "outfold.data.ngrams",
        "sklearn.linear_model",
        "outfold.members.linear",
        "outfold.analysis.report",
        "optuna",
    ]
    context.set_forkserver_preload(
        [
            *heavy,
            "transformers.models.bert.modeling_bert",
            "transformers.models.auto.tokenization_auto",
            "torch._dynamo",
        ]
    )

    def run(name, fatal):
        seen = context.RawValue("i", 0)
        process = context.Process(target=run_until, args=(project.toml, project.root / name, fatal, seen))
        process.start()
        process.join()
        assert process.exitcode == (-signal.SIGKILL if fatal else 0)
        return seen.value

    operations = run("whole", 0)
    expected = project.table("whole/submissions/toy-quick.csv")
    for stretch in np.array_split(np.arange(1, operations + 1), 6):
        moment = int(np.random.default_rng(0).choice(stretch))
        run(f"killed{moment}", moment)
        resumed = project.call("run", project.toml, "--workdir", project.root / f"killed{moment}")
        assert resumed.code == 0
        assert "damaged" not in resumed.err
        np.testing.assert_allclose(
            project.table(f"killed{moment}/submissions/toy-quick.csv")["stars"], expected["stars"], atol=1e-5
        )
