import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import BAD, GOOD, HEAD, LINEAR, member, predictions, reviews

from outfold.runs.plan import Plan
from outfold.runs.pseudo import with_pseudo_labels
from outfold.runs.workspace import Workspace


def plan_of(project):
    space = Workspace(project.toml, project.root)
    return Plan(space, space.select())


def newly_trained(project, *arguments):
    """The members that a run of `train` fits, each with its number of jobs."""
    before = project.jobs()
    project.run("train", *arguments)
    fitted = [folder.parent.name for folder, time in project.jobs().items() if before.get(folder) != time]
    return {name: fitted.count(name) for name in fitted}


def assert_predict_repeats_the_submission(project):
    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")
    pd.testing.assert_frame_equal(project.table("again.csv"), project.table("submissions/toy-quick.csv"), atol=1e-3)


def net(backbone, name="net", **settings):
    return member(
        name, **{"model": "encoder", "backbone": backbone, "layers": [2, 3], "epochs": 1, "lr": 1e-3} | settings
    )


def with_head(checkpoint, folder):
    """A copy of a tiny checkpoint, with a masked-language-model head."""
    import torch
    import transformers

    shutil.copytree(checkpoint, folder)
    torch.manual_seed(0)
    transformers.AutoModelForMaskedLM.from_pretrained(checkpoint).save_pretrained(folder)
    return folder


def test_extra_rows_only_train_and_may_lack_ids_and_targets(project):
    project.save("more.csv", pd.DataFrame({"text": [f"zebra w{i}" for i in range(30)], "stars": 5}))
    project.edit("test.csv", 0, "text", "zebra")
    project.configure(LINEAR + member("more", like="tfidf", extra_data="more.csv"))
    project.run("train")
    folds = (project.root / "folds/toy.csv").read_bytes()
    assert project.oof("more").index.equals(project.oof("tfidf").index)
    assert project.oof("more", "test")["pred_stars"].iloc[0] > 4.5 > project.oof("tfidf", "test")["pred_stars"].iloc[0]
    project.edit("more.csv", 0, "stars", 4)
    assert newly_trained(project) == {"more": 3}
    assert (project.root / "folds/toy.csv").read_bytes() == folds


@pytest.mark.parametrize(("protocol", "kept"), [("folds", 60), ("folds+dev", 84), ("dev", 90)])
def test_extra_rows_are_kept_from_the_folds_and_the_dev_rows_that_they_duplicate(project, protocol, kept):
    copies = pd.concat([project.table("train.csv"), project.table("dev.csv")])
    project.save("more.csv", copies.assign(text=copies["text"].str.upper() + "!", id="all alike"))
    profile = f'[profiles.quick]\nmembers = ["tfidf"]\nprotocol = "{protocol}"'
    project.configure(LINEAR + 'extra_data = "more.csv"\n' + profile)
    for job in plan_of(project).members["tfidf"].jobs:
        held = job.outputs["oof"].rows + (90 if protocol == "dev" else 0)
        assert not set(job.fit[-1].rows) & set(held)
        assert len(job.fit[-1].rows) == pytest.approx(kept, abs=2)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": "w1", "mood": "angry"}, "more.csv, line 2: mood is 'angry'"),
        ({"text": "w1", "liked": "maybe"}, "more.csv, line 2: liked is 'maybe'"),
        ({"text": "w1", "stars": 80}, "same scale"),
        ({"text": "w1", "label": 1}, "no labels under liked, stars, mood"),
        ({"body": "w1", "liked": 1}, "no column 'text'"),
    ],
)
def test_an_extra_file_with_other_labels_is_refused_before_training(project, columns, message):
    project.save("more.csv", pd.DataFrame(columns, range(3)))
    project.configure(LINEAR + member("more", like="tfidf", extra_data="more.csv"), HEAD.replace("range = [0, 5]", ""))
    assert message in project.refusal("train")
    assert not project.jobs()


def test_teachers_label_an_unlabelled_file_without_being_trained_again(project):
    pool = pd.concat([reviews(40, 5), project.table("train.csv")])
    project.save("pool.csv", pool.assign(stars=0))  # Labels in such a file are never read.
    project.configure(LINEAR)
    project.run("train")
    project.configure(LINEAR + member("pupil", like="tfidf", pseudo_labels="tfidf", unlabelled="pool.csv"))
    assert newly_trained(project) == {"pupil": 3}
    for job in with_pseudo_labels(plan_of(project), "pupil"):
        taught = job.fit[-1]
        assert not set(taught.rows) & set(40 + job.outputs["oof"].rows)
        assert pool["stars"].iloc[taught.rows].reset_index(drop=True).corr(pd.Series(taught.labels["stars"])) > 0.8
    project.edit("pool.csv", 0, "text", "great w1")
    assert newly_trained(project) == {"pupil": 3}


def test_a_student_is_trained_again_for_a_test_cell_that_only_it_reads(project):
    for name in ("train.csv", "dev.csv", "test.csv"):
        project.save(name, project.table(name).assign(shop="a"))
    project.configure(LINEAR + member("pupil", like="tfidf", pseudo_labels="tfidf", categorical="shop"))
    project.run("train")
    project.edit("test.csv", 0, "shop", "b")
    assert newly_trained(project) == {"pupil": 3}


def test_distilling_mixes_the_labels_with_the_pinned_blend_of_that_folds_teachers(project):
    teachers = LINEAR + member("loose", like="tfidf", alpha=50)
    profiles = '[profiles]\nquick = ["pupil"]\n[profiles.both]\nmembers = ["tfidf", "loose"]\n'
    pupil = member("pupil", like="tfidf", distil="both", distil_share=0.25)
    project.configure(teachers + pupil + profiles + "weights.stars = { tfidf = 3, loose = 1 }")
    project.edit("test.csv", 0, "text", project.table("train.csv")["text"][1])
    project.run("train")
    plan = plan_of(project)
    jobs = with_pseudo_labels(plan, "pupil")
    assert all((0 in job.fit[1].rows) == (1 in job.fit[0].rows) for job in jobs)  # That test row is a training row.
    job = next(job for job in jobs if 1 in job.fit[0].rows)
    said = [plan.members[name].jobs[job.fold].read(plan.space.models, "test") for name in ("tfidf", "loose")]
    blend = 0.75 * said[0]["stars"] + 0.25 * said[1]["stars"]
    np.testing.assert_allclose(job.fit[1].labels["stars"], blend)
    np.testing.assert_allclose(job.fit[1].labels["mood"], (said[0]["mood"] + said[1]["mood"]) / 2)
    softened = job.fit[0].labels["stars"][job.fit[0].rows == 1]
    np.testing.assert_allclose(softened, 0.75 * project.table("train.csv")["stars"][1] + 0.25 * blend[0])


@pytest.mark.parametrize("kind", ["span", "tags", "choice"])
def test_targets_of_tokens_and_options_take_extra_rows_and_teachers(project, kind):
    for name, seed in (("train", 0), ("test", 1), ("more", 2)):
        texts = reviews(30, seed)["text"]
        liked = texts.map(lambda text: next(word for word in text.split() if word in GOOD + BAD))
        tags = texts.map(lambda text: " ".join("B-good" if word in GOOD else "O" for word in text.split()))
        columns = {"span": {"y": liked}, "tags": {"y": tags}, "choice": {"A": "w99", "B": "w99", "y": ["A", "B"] * 15}}
        table = pd.DataFrame({"text": texts, **columns[kind]})
        if kind == "choice":
            table = table.assign(A=liked.where(table["y"] == "A", "w99"), B=liked.where(table["y"] == "B", "w99"))
        table.loc[0, "y"] = ""
        project.save(f"{name}.csv", table)
    target = {"span": '"word_jaccard"', "tags": '"entity_f1"', "choice": '"accuracy"\noptions = ["A", "B"]'}[kind]
    head = HEAD.partition("[targets")[0].replace('id = "id"', "").replace('dev = "dev.csv"', "")
    pupil = member("pupil", like="tfidf", distil="tfidf", extra_data="more.csv", unlabelled="more.csv")
    project.configure(
        member("tfidf", model="linear") + pupil, f'{head}[targets.y]\nkind = "{kind}"\nmetric = {target}\n'
    )
    project.run()
    summary = project.summary()["targets"]["y"]
    assert summary["members"]["pupil"]["cv"] > summary["baseline"] + 0.1


def test_one_folds_model_can_do_all_the_predicting(project):
    project.save("test.csv", project.table("train.csv")[["id", "text"]][:1])  # One fold then has no test row to learn.
    members = LINEAR + member("pupil", like="tfidf", distil="tfidf")
    project.configure(members + '[profiles]\nquick = ["pupil"]')
    project.run("train")
    oof = project.oof("pupil")
    project.configure(members + 'predict_folds = 1\n[profiles]\nquick = ["pupil"]')
    assert newly_trained(project) == {}
    pd.testing.assert_frame_equal(project.oof("pupil"), oof)
    project.run()
    for folder in (project.root / "models/toy/tfidf", *project.root.glob("models/toy/pupil/fold[12]*")):
        shutil.rmtree(folder)
    assert_predict_repeats_the_submission(project)


@pytest.mark.parametrize("targets", [["liked", "stars", "mood"], ["liked"]])
def test_a_member_starts_from_the_same_fold_of_another(project, checkpoint, targets):
    from safetensors.numpy import load_file

    second = member("second", like="net", start_from="net", lr=1e-9, head_lr=1e-9, targets=targets)
    project.configure(net(checkpoint()) + second)
    project.run("train")
    for fold in range(3):
        first, then = (
            load_file(next(project.root.glob(f"models/toy/{name}/fold{fold}*/weights.safetensors")))
            for name in ("net", "second")
        )
        for key in (key for key in then if key.startswith("stack.") or len(targets) == 3):
            np.testing.assert_allclose(then[key], first[key], atol=1e-6)
    project.edit("test.csv", 0, "text", "w1")
    assert newly_trained(project) == {}


def test_masked_training_runs_once_and_serves_folds_members_predict_and_export(project, checkpoint, untried):
    backbone = with_head(checkpoint(), project.root / "backbone")
    members = net(backbone, mlm_steps=30, mlm_lr=3e-3) + net(backbone, "plain")
    members += member("ridge", model="frozen", backbone=backbone, layer=2, mlm_steps=30, mlm_lr=3e-3)
    project.configure(members + '[profiles]\nall = ["net", "plain", "ridge"]\nquick = ["net"]')
    assert newly_trained(project, "--profile", "all") == {"@mlm": 1, "net": 3, "plain": 3, "ridge": 3}
    (folder,) = project.root.glob("models/toy/@mlm/fold*")
    losses = [loss for _, loss in json.loads((folder / "job.json").read_text())["losses"]]
    assert losses[-1] < losses[0] - 0.2
    assert not np.allclose(predictions(project.oof("net")), predictions(project.oof("plain")), atol=1e-2)
    project.run()
    assert project.call("clean", "--stale", "--workdir", project.root).code == 0
    assert_predict_repeats_the_submission(project)
    project.run("export", "--output", project.root / "out")
    (exported,) = project.root.glob("out/files/*/model.safetensors")
    assert exported.read_bytes() == (folder / "model.safetensors").read_bytes()

    project.edit("train.csv", 1, "stars", 0)
    assert newly_trained(project) == {"net": 2}
    shutil.rmtree(folder)
    assert "missing or damaged" in project.refusal("predict", project.root / "test.csv", "--output", project.root / "x")
    assert newly_trained(project) == {"@mlm": 1}  # It gives the same weights again, so the folds' models stand.


@pytest.mark.parametrize("kind", ["roberta", "albert", "deberta-v3", "modernbert", "distilbert"])
def test_the_loss_of_the_masked_tokens_alone_is_the_librarys(checkpoint, tmp_path, kind):
    import torch

    from outfold.backbones.backbone import Backbone
    from outfold.members.networks.masked import Example, MaskedNetwork, Masker
    from outfold.training.device import hardware

    def batch_of(row):
        return torch.tensor(row[None], device=hardware().device).long()

    backbone = Backbone(with_head(checkpoint(kind), tmp_path / kind), kind)
    masker = Masker(backbone.tokenizer)
    items = backbone.tokenize([["great w1 w2 w3 w4 w5 w6 w7 w8 w9 fine dull"], ["poor w2"]], 32)
    examples, network = [Example(item, seed) for seed, item in enumerate(items)], MaskedNetwork(backbone, masker)
    batch = network.to(hardware().device).train().collate(examples)
    for example, loss in zip(examples, network(batch, network.embed(batch)), strict=True):
        hidden, places = masker.apply(example)
        labels = np.full(len(hidden), -100)
        labels[places] = example.tokens.ids[places]
        expected = network.model(batch_of(hidden.ids), labels=batch_of(labels)).loss
        torch.testing.assert_close(loss, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mlm_steps": 5}, "masked-language-model head"),
        ({"start_from": "net", "layers": [1, 3]}, "differ in layers"),
        ({"start_from": "tfidf"}, "differ in model"),
        ({"start_from": "nte"}, "net"),
        ({"unlabelled": "test.csv"}, "unlabelled rows need"),
        ({"extra_data": "dev.csv"}, "folds+dev"),
        ({"extra_data": "absent.csv"}, "absent.csv is missing"),
    ],
)
def test_what_cannot_work_is_refused_before_training(project, checkpoint, settings, message):
    project.configure(LINEAR + net(checkpoint()) + member("other", like="net", **settings))
    assert message in project.refusal("train")
    assert not project.jobs()
