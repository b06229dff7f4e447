import gc
import shutil

import numpy as np
import pytest
import torch
from helpers import LINEAR, member, predictions, reviews
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from outfold.data.text import Text
from outfold.errors import TrainingError
from outfold.members.base import Training
from outfold.members.networks.pooled import EncoderNetwork
from outfold.runs.job import Features, execute
from outfold.runs.model_factory import make_factory
from outfold.runs.plan import Plan
from outfold.runs.pseudo import with_pseudo_labels
from outfold.runs.workspace import Workspace
from outfold.training import checkpoint as checkpoints
from outfold.training.batching import Splitter
from outfold.training.device import announce_hardware, hardware
from outfold.training.network import Network

CLOSE = {"atol": 1e-5}


@pytest.fixture
def encoder(checkpoint):
    def make(name="net", **changes):
        settings = {"model": "encoder", "backbone": checkpoint(), "layers": [1, 3], "lr": 2e-3, "batch_size": 16}
        return member(name, **settings | changes)

    return make


def fitted(project, members, checkpoint_path=None):
    """One model on all the training rows, and its predictions for them."""
    project.configure(members)
    space = Workspace(project.toml, project.root)
    model, rows = make_factory(space, "net").model(space.cache), space.data.train
    items = model.prepare(rows.texts)
    labels = {name: target.as_prediction(rows.labels[name], rows.first_texts) for name, target in model.targets.items()}
    model.fit(items, labels, Training(1, checkpoint_path))
    return model, np.column_stack(list(model.predict(items).values()))


def test_it_learns_all_targets_and_keeps_only_the_trained_layers(project, encoder):
    project.save("train.csv", reviews(300))
    project.configure(encoder(epochs=10))
    project.run()
    targets = project.summary()["targets"]
    assert targets["liked"]["cv"] > 0.75
    assert targets["stars"]["cv"] < 0.8 * targets["stars"]["baseline"]
    weights = list(project.root.glob("models/toy/net/**/*.safetensors"))
    assert len(weights) == 3
    assert {key.split(".")[2] for key in load_file(weights[0]) if key.startswith("stack")} == {"0", "1"}


def test_each_setting_changes_the_model(project, encoder):
    changes = [{}, *({"pooling": name} for name in ("mean", "cls", "max", "attention")), {"layer_decay": 0.5}]
    changes += [{"adversarial": 0.01}, {"loss_weights": {"stars": 3}}, {"dropout": 0.2}, {"accumulate": 2}]
    changes += [{"layers": [0, 3]}, {"layers": [0, 3], "train_embeddings": True}, {"patience": 1}, {"warmup": 5}]
    results = [fitted(project, encoder(**change))[1] for change in changes]
    assert len({result.round(4).tobytes() for result in results}) == len(changes)


def test_accumulation_and_a_lack_of_memory_keep_the_recipe(project, encoder, monkeypatch):
    plain = {"optimizer": "sgd", "lr": 1e-3, "adversarial": 0.01}
    whole = fitted(project, encoder(**plain))[1]
    np.testing.assert_allclose(fitted(project, encoder(**plain, batch_size=4, accumulate=4))[1], whole, **CLOSE)
    forward = EncoderNetwork.forward

    def cramped(self, batch, states):
        if batch.rows > 5:
            raise torch.OutOfMemoryError
        return forward(self, batch, states)

    monkeypatch.setattr(EncoderNetwork, "forward", cramped)
    np.testing.assert_allclose(fitted(project, encoder(**plain))[1], whole, **CLOSE)


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
@pytest.mark.parametrize("kind", ["roberta", "deberta-v3", "modernbert", "electra"])
def test_half_precision_learns_nearly_the_same(project, encoder, checkpoint, precision, kind, half):
    results = []
    for name in ("float32", half):
        precision(name)
        results.append(fitted(project, encoder(backbone=checkpoint(kind), epochs=1, lr=1e-4, adversarial=0.01))[1])
        shutil.rmtree(project.root / "models", ignore_errors=True)
    assert 0 < np.abs(results[0] - results[1]).mean() < 0.03


def test_compiled_layers_learn_the_same(project, encoder):
    plain = {"optimizer": "sgd", "lr": 1e-3, "pooling": "mean"}
    with torch.compiler.set_stance(force_backend="aot_eager"):  # The graph is ours; generating code for it is torch's.
        compiled = fitted(project, encoder(**plain, compile=True))[1]
    np.testing.assert_allclose(compiled, fitted(project, encoder(**plain))[1], **CLOSE)


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_a_fold_goes_on_from_its_checkpoint(project, encoder, monkeypatch, precision, name):
    precision(name)
    members, path = encoder(dropout=0.1, patience=3), project.root / "state"
    whole = fitted(project, members)[1]
    save = checkpoints.Checkpoint.save

    def interrupted(self, state):
        save(self, state)
        if state["step"] == 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "EVERY_SECONDS", 0)
        patch.setattr(checkpoints.Checkpoint, "save", interrupted)
        fitted(project, members, path)
    np.testing.assert_allclose(fitted(project, members, path)[1], whole, **CLOSE)
    assert "step 8" in project.capfd.readouterr().err
    path.write_bytes(path.read_bytes()[:2000])
    np.testing.assert_allclose(fitted(project, members, path)[1], whole, **CLOSE)
    assert "damaged" in project.capfd.readouterr().err


def test_a_loss_that_is_not_finite_stops_the_fold(project, encoder):
    with pytest.raises(TrainingError, match="not finite"):
        fitted(project, encoder(lr=1e30))
    project.run("train", code=1)
    assert not list(project.root.glob("oof/toy/*"))


def test_a_prediction_depends_on_neither_order_nor_batch(project, encoder):
    model = fitted(project, encoder())[0]
    texts = [Text((text,)) for text in ("great", "", "awful w1 " * 500, *reviews(9)["text"])]
    together = model.predict(model.prepare(texts))["stars"]
    np.testing.assert_allclose(model.predict(model.prepare(texts[::-1]))["stars"][::-1], together, **CLOSE)
    alone = [model.predict(model.prepare([text]))["stars"][0] for text in texts]
    np.testing.assert_allclose(alone, together, atol=20 * CLOSE["atol"])


def test_a_length_above_the_models_limit_is_capped_and_reported(project, encoder, checkpoint):
    project.edit("train.csv", 0, "text", "great " * 500)
    project.configure(encoder(backbone=checkpoint("roberta"), max_length=512, epochs=1))
    assert "1.1% are cut to 127 tokens (net)" in project.run("train").out


def test_a_folds_labels_never_reach_its_own_predictions(project, encoder):
    project.configure(
        LINEAR + encoder(patience=1, epochs=3) + encoder("student", pseudo_labels=["net"]) + encoder("plain")
    )
    project.run("train")
    before = {name: project.oof(name) for name in ("tfidf", "net", "student")}
    assert not np.allclose(predictions(before["student"]), predictions(project.oof("plain")), atol=1e-3)
    train, held = project.table("train.csv"), (before["net"]["fold"] == 1).to_numpy()
    project.save("train.csv", train.assign(liked=train["liked"] ^ held, stars=train["stars"].mask(held, 0)))
    shutil.rmtree(project.root / "models")
    project.run("train")
    for name, old in before.items():
        np.testing.assert_allclose(predictions(project.oof(name))[held], predictions(old)[held], **CLOSE)
        assert not np.allclose(predictions(project.oof(name))[~held], predictions(old)[~held], atol=1e-3)


def test_a_blend_of_teachers_is_weighted_without_the_folds_labels(project, encoder):
    project.configure(
        LINEAR + encoder() + encoder("student", pseudo_labels="both") + '[profiles]\nboth = ["tfidf", "net"]'
    )
    project.run("train")
    space = Workspace(project.toml, project.root)
    plan = Plan(space, space.select(members=["student"]))
    before = [job.fit[-1].labels["stars"] for job in with_pseudo_labels(plan, "student")]
    own = [plan.members[name].jobs[1].read(space.models, "test")["stars"] for name in ("tfidf", "net")]
    assert ((np.min(own, 0) - 1e-9 <= before[1]) & (before[1] <= np.max(own, 0) + 1e-9)).all()
    labels = space.data.train.labels
    labels["stars"] = np.where(space.folds == 1, project.oof("net")["pred_stars"], labels["stars"])
    after = [job.fit[-1].labels["stars"] for job in with_pseudo_labels(plan, "student")]
    assert [np.array_equal(*pair) for pair in zip(before, after, strict=True)] == [False, True, False]


def test_a_fold_alone_equals_that_fold_of_a_run_and_leaves_nothing_behind(project, encoder, tmp_path_factory):
    project.configure(encoder(dropout=0.1, seeds=[0, 1]))
    gc.collect()
    gc.disable()  # Memory must come back without waiting for the collector.
    try:
        project.run("train")
        assert not [found for found in gc.get_objects() if issubclass(type(found), Network)]
    finally:
        gc.enable()
    space = Workspace(project.toml, project.root)
    plan, elsewhere = Plan(space, space.select()), tmp_path_factory.mktemp("alone")
    seeds = [job for job in plan.members["net"].jobs if job.fold == 2]
    for job in seeds:
        execute(job, plan.splits, elsewhere, Features(elsewhere))
    alone = [job.read(elsewhere, "oof")["stars"] for job in seeds]
    assert not np.allclose(*alone)
    np.testing.assert_allclose(np.mean(alone, 0), project.oof("net").query("fold == 2")["pred_stars"], **CLOSE)


def test_members_share_one_pass_and_get_what_they_would_alone(project, encoder, checkpoint):
    frozen = member("ridge", model="frozen", backbone=checkpoint(), layer=1)
    project.configure(frozen + member("svr", like="ridge", head="svr", layer=2) + encoder(layers=[2, 3]))
    project.run("train")
    assert len(list(project.root.glob("models/.cache/states/*.npy"))) == 6  # Two layers of three files.
    shared = project.oof("svr")
    assert shared["pred_stars"].corr(shared["stars"]) > 0.3
    for folder in ("models", "oof"):
        shutil.rmtree(project.root / folder)
    project.run("train", "--members", "svr")
    np.testing.assert_allclose(predictions(project.oof("svr")), predictions(shared), atol=1e-6)


def test_layers_are_refused_where_they_cannot_run_alone(project, encoder, checkpoint):
    project.configure(LINEAR + encoder(backbone=checkpoint("xlm"), layers=[1, 2]))
    assert "runs only as a whole" in project.refusal("train")
    assert not project.jobs()


def test_a_missing_backbone_stops_the_run_before_any_training(project, encoder):
    project.configure(LINEAR + encoder(backbone="nobody/nothing") + encoder("deep", layers=[2, 9]))
    message = project.refusal("run")
    assert "nobody/nothing" in message
    assert "without net, deep: --profile quick --members tfidf\n" in message
    assert not project.jobs()


@given(st.lists(st.integers(1, 600), min_size=1, max_size=50))
def test_passes_hold_each_row_once_within_their_limits(lengths):
    lengths = np.array(lengths)
    parts = list(Splitter(lengths).split(np.arange(len(lengths))))
    assert sorted(np.concatenate(parts)) == list(range(len(lengths)))
    for sizes in (lengths[part] for part in parts):
        assert len(sizes) * sizes.max() <= hardware().tokens
        assert sizes.max() ** 2 - sizes.min() ** 2 <= hardware().waste


@pytest.mark.parametrize(("keep", "seen"), [("start", [0]), ("end", [2]), ("both", [0, 2])])
def test_keep_chooses_the_parts_of_a_long_text_that_count(project, encoder, keep, seen):
    model = fitted(project, encoder(keep=keep, max_length=12, epochs=1))[0]
    words = [["great" if place == changed else "awful" for place in range(3)] for changed in range(4)]
    said = model.predict(model.prepare([Text(((" w1" * 20 + " ").join(row),)) for row in words]))["stars"]
    assert np.flatnonzero(np.abs(said[:3] - said[3]) > 1e-5).tolist() == seen


def test_the_losses_fall_and_end_at_the_last_step(project, encoder):
    steps, losses = zip(*fitted(project, encoder(epochs=7))[0].losses, strict=True)
    assert steps == (*range(5, 42, 5), 42)
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.parametrize(
    ("kind", "meant"), [("roberta", "query"), ("deberta-v3", "mean"), ("modernbert", "mean"), ("llama", "mean")]
)
def test_stored_weights_keep_the_meaning_that_query_had(project, encoder, checkpoint, tmp_path, kind, meant):
    def reloaded(model):
        fresh = type(model)(model.settings.model_copy(update={"pooling": "query"}), model.context)
        fresh.load(tmp_path)
        return fresh.predict(items)["stars"]

    for pooling, from_old_release in (("query", False), (meant, True)):
        model = fitted(project, encoder(backbone=checkpoint(kind), pooling=pooling, epochs=0.5))[0]
        items, path = model.prepare([Text((text,)) for text in reviews(5)["text"]]), tmp_path / "weights.safetensors"
        model.save(tmp_path)
        if from_old_release:
            save_file({name: weight.clone() for name, weight in load_file(path).items()}, path)
        np.testing.assert_allclose(reloaded(model), model.predict(items)["stars"], **CLOSE)


def test_a_lack_of_memory_in_the_update_is_tried_again(project, encoder, monkeypatch):
    whole, step, failures = fitted(project, encoder())[1], torch.optim.AdamW.step, [torch.OutOfMemoryError]

    def cramped(self):
        if failures:
            raise failures.pop()
        step(self)

    monkeypatch.setattr(torch.optim.AdamW, "step", cramped)
    np.testing.assert_allclose(fitted(project, encoder())[1], whole, atol=1e-3)
    assert "Out of memory" in project.capfd.readouterr().err


def test_a_causal_model_is_pooled_at_its_last_token(project, encoder, checkpoint):
    model = fitted(project, encoder(backbone=checkpoint("llama"), pooling="cls", epochs=0.5))[0]
    great, awful = model.predict(model.prepare([Text(("w1 great",)), Text(("w1 awful",))]))["stars"]
    assert abs(great - awful) > 1e-3


@pytest.mark.parametrize("setting", [{"layer_decay": 0.5}, {"model": "frozen", "layer": 1}])
def test_a_setting_that_needs_layers_is_refused_on_a_backbone_without_them(project, checkpoint, setting):
    project.configure(LINEAR + member("net", **{"model": "encoder", "backbone": checkpoint("xlm")} | setting))
    assert "only as a whole" in project.refusal("train")
    assert not project.jobs()


@pytest.mark.parametrize(("kind", "layers"), [("albert", [1, 2]), ("electra", [1, 2]), ("bert", [0, 2])])
def test_int8_is_refused_where_it_would_do_nothing(project, encoder, checkpoint, kind, layers):
    project.configure(encoder(backbone=checkpoint(kind), layers=layers, int8=True))
    assert "int8" in project.refusal("train")


def test_the_device_is_named_once(project, encoder):
    announce_hardware.cache_clear()
    project.configure(encoder(epochs=0.2, int8=True))
    assert project.run("train").err.count(str(hardware())) == 1


@pytest.mark.parametrize("head", ["ridge", "svr"])
def test_a_frozen_member_leans_towards_the_rows_that_weigh_more(project, checkpoint, head):
    model = fitted(
        project, member("net", model="frozen", backbone=checkpoint(), head=head, targets=["liked", "stars"])
    )[0]
    items, high = list(np.random.default_rng(0).normal(size=(200, 4))), np.arange(200) % 2.0
    model.fit(items, {"liked": high, "stars": high}, Training(1, weights=0.2 + 1.6 * high))
    assert all(values.mean() > 0.75 for values in model.predict(items).values())


def test_half_weights_are_stored_as_they_predict(project, encoder, tmp_path):
    model = fitted(project, encoder(half_weights=True, epochs=0.5))[0]
    items = model.prepare([Text((text,)) for text in reviews(5)["text"]])
    before = model.predict(items)["stars"]
    model.save(tmp_path)
    model.load(tmp_path)
    assert load_file(tmp_path / "weights.safetensors")["stack.blocks.0.qkv.weight"].itemsize == 2
    np.testing.assert_array_equal(model.predict(items)["stars"], before)
