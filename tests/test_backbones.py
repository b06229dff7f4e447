import numpy as np
import pytest
import torch
import transformers
from helpers import reviews

from outfold.backbones.backbone import Backbone
from outfold.backbones.cache import attach_states
from outfold.backbones.packing import Packed
from outfold.backbones.stack import WholeStack
from outfold.papers.kkt.batch import Batch
from outfold.papers.kkt.entailment import Judge
from outfold.papers.kkt.inputs import Composer
from outfold.training.device import hardware

CUTTABLE = ["bert", "roberta", "xlm-roberta", "albert", "deberta-v3", "deberta-v2", "modernbert"]
PAIRS = list(zip(reviews(6)["text"] * 2, reviews(6, 1)["text"], strict=True))
HALF = hardware().dtype != torch.float32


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


def ours(backbone, items, start):
    stack, batch = backbone.stack(start, backbone.depth).eval(), Packed(items, hardware().device)
    return stack, batch, stack.normalise(stack(batch, stack.embed(batch))).cpu()


@pytest.mark.parametrize("kind", [*CUTTABLE, "electra", "xlnet"])
def test_packed_batches_equal_the_plain_forward_pass(checkpoint, kind):
    backbone = Backbone(checkpoint(kind), kind)
    assert (backbone.family is WholeStack) == (kind not in CUTTABLE)
    states = ours(backbone, backbone.tokenize(PAIRS, 100), 0)[2]
    torch.testing.assert_close(states, torch.cat(plain(backbone)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", CUTTABLE)
def test_the_cached_path_equals_the_plain_forward_pass(checkpoint, kind, tmp_path):
    backbone = Backbone(checkpoint(kind), kind)
    items = backbone.tokenize(PAIRS, 100)
    attach_states(items, backbone, 2, tmp_path)
    stack, batch, states = ours(backbone, items, 2)
    tolerance = {"atol": 0.3 if HALF else 1e-2, "rtol": 0}
    torch.testing.assert_close(states, torch.cat(plain(backbone)), **tolerance)
    first = stack.class_states(batch, stack.embed(batch), batch.tensor(batch.starts)).cpu()
    torch.testing.assert_close(first, states[batch.starts], atol=1e-4, rtol=0)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("kind", ["bert", "roberta", "albert", "deberta-v3", "modernbert"])
def test_computing_only_the_class_tokens_changes_neither_them_nor_the_gradients(checkpoint, kind, shared):
    backbone = Backbone(checkpoint(kind), kind)
    composer, texts = Composer(backbone, 100, shared), [text for pair in PAIRS for text in pair]
    composer.learn(texts)
    batch = Batch([composer.question(texts[n : n + 1], np.zeros((1, n)), texts[-n:]) for n in (2, 4, 3)])
    stack = backbone.stack(0, backbone.depth)
    weights, states = [its for its in stack.parameters() if its.requires_grad], stack.embed(batch.packed)
    whole = stack.normalise(stack(batch.packed, states))[batch.summaries]
    direction = torch.randn(whole.shape, generator=torch.Generator().manual_seed(0)).to(whole.device)
    results = [
        (its, *torch.autograd.grad(its, weights, direction))
        for its in (stack.class_states(batch.packed, states, batch.summaries), whole)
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
    np.testing.assert_allclose(logits[0], expected, atol=0.2 if HALF else 1e-4)
