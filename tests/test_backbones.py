import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from helpers import reviews
from safetensors.torch import load_file, save_file

from outfold.backbones import int8
from outfold.backbones.backbone import Backbone
from outfold.backbones.cache import attach_states
from outfold.backbones.packed.bert import BertBlock
from outfold.backbones.packing import Packed
from outfold.errors import InputError
from outfold.members.choice.batch import Batch
from outfold.members.choice.entailment import Judge
from outfold.members.choice.inputs import Composer
from outfold.training.device import hardware

PACKED = ["bert", "roberta", "xlm-roberta", "albert", "deberta-v3", "deberta-v2", "modernbert"]
CAUSAL = ["bert-decoder", "gpt2", "llama", "qwen2", "qwen3", "gemma2", "gemma3"]
CUTTABLE = [*PACKED, "electra", "distilbert", "mpnet", "xlnet", *CAUSAL]
PAIRS = list(zip((reviews(6)["text"] + " ") * 2, reviews(6, 1)["text"], strict=True))


def plain(backbone):
    """The library's own forward pass, one text at a time."""
    model = transformers.AutoModel.from_pretrained(backbone.folder).eval()
    states = []
    for item in backbone.tokenize(PAIRS, 100):
        inputs = {"input_ids": torch.tensor(item.ids)[None].long()}
        if getattr(model.config, "type_vocab_size", 0):
            inputs["token_type_ids"] = torch.tensor(item.types)[None].long()
        states.append(model(**inputs).last_hidden_state[0].detach())
    return states


def ours(backbone, items, start, stop=None):
    stack, batch = backbone.stack(start, stop or backbone.depth).eval(), Packed(items, hardware().device)
    return stack, batch, stack.normalise(stack(batch, stack.embed(batch))).cpu()


def trained(stack):
    return {name: weight for name, weight in stack.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("kind", [*CUTTABLE, "xlm"])
def test_batches_equal_the_plain_forward_pass_with_and_without_the_cache(checkpoint, kind, tmp_path):
    backbone = Backbone(checkpoint(kind), kind)
    assert (backbone.is_packed, backbone.is_causal) == (kind in PACKED, kind in CAUSAL)
    assert backbone.can_be_cut == (kind in CUTTABLE)
    items, expected = backbone.tokenize(PAIRS, 100), plain(backbone)
    torch.testing.assert_close(ours(backbone, items, 0)[2], torch.cat(expected), atol=1e-4, rtol=1e-4)
    for start in range(1, backbone.depth if backbone.can_be_cut else 0):  # Each goes on from the last one's cache.
        attach_states(items, backbone, start, tmp_path)
        stack, batch, states = ours(backbone, items, start)
        tolerance = 1e-2 if items[0].states.dtype == torch.float16 else 1e-4
        torch.testing.assert_close(states, torch.cat(expected), atol=tolerance, rtol=0)
        pooled = stack.class_states(batch, stack.embed(batch), stack.class_tokens(batch)).cpu()
        wanted = torch.stack([row[-1 if kind in CAUSAL else 0] for row in states.split(batch.lengths.tolist())])
        torch.testing.assert_close(pooled, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["roberta", "electra", "llama"])
def test_a_range_trains_its_own_copy_of_its_layers_and_nothing_else(checkpoint, kind, tmp_path):
    backbone = Backbone(checkpoint(kind), kind)
    items, before = backbone.tokenize(PAIRS, 100), [weight.clone() for weight in backbone.pretrained.parameters()]
    attach_states(items, backbone, 1, tmp_path)
    stack, _, states = ours(backbone, items, 1, 2)
    states.square().sum().backward()
    assert set(trained(stack).values()) == set(stack.layers()[0].parameters())
    assert all(weight.grad is not None for weight in trained(stack).values())
    whole = backbone.stack(0, 3)
    whole.unfreeze_embeddings()
    for weight in (*trained(stack).values(), *trained(whole).values()):
        weight.data.zero_()
    assert all(map(torch.equal, backbone.pretrained.parameters(), before))
    assert [{whole.depths()[weight] for weight in layer.parameters()} for layer in whole.layers()] == [{2}, {1}, {0}]
    assert whole.depths()[next(whole.embeddings.parameters())] == 3


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("kind", ["roberta", "albert", "deberta-v3", "modernbert"])
def test_the_general_path_takes_the_packed_paths_weights_and_gives_its_results(checkpoint, kind, start, tmp_path):
    packed, general = Backbone(checkpoint(kind), kind), Backbone(checkpoint(kind), kind)
    general.is_packed = False
    results, weights = [], {}
    for backbone in (packed, general):
        items = backbone.tokenize(PAIRS, 100)
        attach_states(items, backbone, 3, tmp_path)
        top = torch.cat([item.states for item in items]).float()
        items = backbone.tokenize(PAIRS, 100)
        attach_states(items, packed, start, tmp_path)
        stack, batch, _ = ours(backbone, items, start)
        weights = weights or {name: weight + 0.05 * torch.randn_like(weight) for name, weight in trained(stack).items()}
        assert trained(stack).keys() == weights.keys()
        stack.load_state_dict(weights, strict=False)
        outputs = stack.normalise(stack(batch, stack.embed(batch))), stack.summarise(batch, stack.embed(batch))
        gradients = torch.autograd.grad(outputs[0][:, 0].mean() + outputs[1][:, 0].mean(), [*trained(stack).values()])
        results.append((top, (*outputs, *gradients)))
    torch.testing.assert_close(results[0][0], results[1][0], atol=2e-2, rtol=0)
    torch.testing.assert_close(results[0][1], results[1][1], atol=1e-4, rtol=1e-3)


def test_layers_that_disagree_with_the_library_are_not_used(checkpoint, monkeypatch, capfd):
    right = BertBlock.after_attention
    monkeypatch.setattr(BertBlock, "after_attention", lambda *arguments: 1.001 * right(*arguments))
    backbone = Backbone(checkpoint(), "bert")
    states = ours(backbone, backbone.tokenize(PAIRS, 100), 0)[2]
    torch.testing.assert_close(states, torch.cat(plain(backbone)), atol=1e-4, rtol=1e-4)
    assert "general path" in capfd.readouterr().err


def test_a_causal_models_huge_states_survive_the_cache(checkpoint, tmp_path):
    backbone = Backbone(checkpoint("llama"), "llama")
    backbone.pretrained.layers[0].mlp.down_proj.weight.data *= 1e6
    items = backbone.tokenize(PAIRS, 100)
    expected = ours(backbone, items, 0)[2]
    attach_states(items, backbone, 1, tmp_path)
    assert items[0].states.abs().max() > torch.finfo(torch.float16).max
    torch.testing.assert_close(ours(backbone, items, 1)[2], expected)


@pytest.mark.parametrize("kind", ["bert", "nli"])
def test_weights_under_other_names_are_refused(checkpoint, kind, tmp_path):
    folder = shutil.copytree(checkpoint(kind), tmp_path / "wrapped")
    weights = load_file(checkpoint(kind) / "model.safetensors")
    save_file({f"backbone.{name}": weight for name, weight in weights.items()}, folder / "model.safetensors")
    with pytest.raises(InputError, match=r"would be random.*backbone\."):
        Backbone(folder, "wrapped").stack(0, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "t5", "classifier_dropout": 0.0}, "encoder and a decoder"),
        ({"model_type": "bart"}, "encoder and a decoder"),
        ({"model_type": "homemade", "auto_map": {"AutoConfig": "code.Config"}}, "could not read"),
        ({"intermediate_size": 64}, "could not load"),
    ],
)
def test_a_checkpoint_that_cannot_run_is_refused(checkpoint, tmp_path, change, message):
    folder = shutil.copytree(checkpoint(), tmp_path / "other")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(InputError, match=message):
        Backbone(folder, "other").stack(0, 1)


def test_only_a_table_of_positions_limits_the_length(checkpoint):
    assert [Backbone(checkpoint(kind), kind).limit(300) for kind in ("bert", "roberta", "mpnet")] == [128, 127, 126]
    backbone = Backbone(checkpoint("deberta-v3"), "deberta-v3")
    items = backbone.tokenize([["great w1 w2 " * 200]], backbone.limit(300))
    expected = backbone.pretrained(torch.tensor(items[0].ids)[None].long()).last_hidden_state[0]
    assert len(expected) == 300
    torch.testing.assert_close(ours(backbone, items, 0)[2], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("kind", ["bert", "roberta", "albert", "deberta-v3", "modernbert"])
def test_computing_only_the_class_tokens_changes_neither_them_nor_the_gradients(checkpoint, kind, shared):
    backbone = Backbone(checkpoint(kind), kind)
    composer, texts = Composer(backbone, 100, shared), [text for pair in PAIRS for text in pair]
    composer.learn(texts)
    batch = Batch([composer.question(texts[n : n + 1], np.zeros((1, n)), texts[-n:]) for n in (2, 4, 3)])
    stack = backbone.stack(0, backbone.depth)
    weights, states = [weight for weight in stack.parameters() if weight.requires_grad], stack.embed(batch.packed)
    whole = stack.normalise(stack(batch.packed, states))[batch.summaries]
    direction = torch.randn(whole.shape, generator=torch.Generator().manual_seed(0)).to(whole.device)
    results = [
        (output, *torch.autograd.grad(output, weights, direction))
        for output in (stack.class_states(batch.packed, states, batch.summaries), whole)
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_a_truncated_cache_is_made_again(checkpoint, tmp_path, capfd):
    backbone = Backbone(checkpoint(), "bert")
    items = backbone.tokenize(PAIRS, 100)
    attach_states(items, backbone, 2, tmp_path)
    before = torch.cat([item.states for item in items])
    (shard,) = tmp_path.glob("states/*.npy")
    shard.write_bytes(shard.read_bytes()[:500])
    attach_states(items, backbone, 2, tmp_path)
    assert torch.equal(torch.cat([item.states for item in items]), before)
    assert "damaged" in capfd.readouterr().err


@pytest.mark.parametrize("kind", ["nli", "nli-roberta", "nli-bert", "nli-albert"])
def test_entailment_is_the_checkpoints_own_class_of_that_name(checkpoint, kind):
    backbone = Backbone(checkpoint(kind), kind)
    composer, (premise, hypothesis) = Composer(backbone, 100, shared=False), PAIRS[0]
    composer.learn([premise, hypothesis])
    (logits,) = Judge(backbone)([composer.question([premise], np.zeros((1, 1)), [hypothesis])])
    inputs = backbone.tokenizer(premise, hypothesis, return_tensors="pt", return_token_type_ids=kind != "nli-roberta")
    expected = backbone.pretrained(**inputs).logits[0, [2, 1]].detach()
    np.testing.assert_allclose(logits[0], expected, atol=1e-4)


needs_int8 = pytest.mark.skipif(not int8.is_faster(), reason="int8 runs on x86 CPUs")


@needs_int8
def test_a_few_huge_channels_cost_int8_no_accuracy():
    torch.manual_seed(0)
    linear, states = torch.nn.Linear(256, 64).requires_grad_(False), torch.randn(400, 256)
    states[:, :3] *= 300
    states[:, 3:40] += 50
    linear.weight[:, :3] /= 300
    expected = linear(states[200:])
    error = int8.Int8Linear(linear, states[:200])(states[200:]) - expected
    assert error.norm() < 0.03 * (expected - expected.mean(0)).norm()


@needs_int8
@pytest.mark.parametrize("kind", ["roberta", "deberta-v3", "modernbert"])
def test_int8_states_are_close_have_their_own_cache_and_go_on_from_a_lower_layer(checkpoint, kind, tmp_path):
    backbone = Backbone(checkpoint(kind), kind)

    def states(folder, layer, in_int8):
        items = backbone.tokenize(PAIRS, 100)
        attach_states(items, backbone, layer, tmp_path / folder, in_int8)
        return torch.cat([item.states for item in items]).float()

    exact, rounded = states("one", 2, False), states("one", 2, True)
    assert 0 < (rounded - exact).norm() < 0.06 * exact.norm()
    states("other", 1, True)
    assert torch.equal(states("other", 2, True), rounded)
