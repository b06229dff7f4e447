"""The decoder member, and LoRA."""

import gc
import json
import shutil
import sys
import weakref
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import transformers
from helpers import ARCHITECTURES, DECODER, HEAD, SIZES, make_task, member, predictions, reviews
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from tokenizers import ByteLevelBPETokenizer

from outfold.backbones.decoder import memory, probes
from outfold.backbones.decoder.prompts import Prompter
from outfold.backbones.lora import Adapted, add_lora
from outfold.data.text import Text
from outfold.errors import InputError
from outfold.members.base import Context, Training
from outfold.members.decoder import Decoder, DecoderSettings
from outfold.members.encoder import Encoder, EncoderSettings

KINDS = ["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3", "gpt2"]
MORE_ARCHITECTURES = {"mistral": DECODER | {"sliding_window": 5}, "gemma": DECODER, "gpt_neox": {}}
CHAT = "{% for turn in messages %}<s>user\n{{ turn.content }}</s>\n{% endfor %}<s>model{{ '\n' }}"
PROMPT = "Is it great?\n{text}\nAnswer:"
TABLE = reviews(48)
TEXTS = [Text((text,)) for text in TABLE["text"]]
needs_bitsandbytes = pytest.mark.skipif(not find_spec("bitsandbytes"), reason="bitsandbytes is not installed")
LIKED = {"y": TABLE["liked"].to_numpy(float)}


@pytest.fixture(scope="module")
def tokenizer():
    learner = ByteLevelBPETokenizer()
    words = [f"{space}{word}" for word in ("Yes", "No", "A", "B", "C", "sad", "flat", "glad") for space in ("", " ")]
    learner.train_from_iterator(
        [*TABLE["text"], *[*words, "\n\n"] * 9], 500, special_tokens=["<s>", "</s>"], show_progress=False
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=learner._tokenizer, bos_token="<s>", eos_token="</s>", chat_template=CHAT
    )


@pytest.fixture(scope="module")
def language_model(tmp_path_factory, tokenizer):
    """A tiny random checkpoint with its language-model head, stored in bf16 as published ones are."""
    root = tmp_path_factory.mktemp("language-models")

    def get(kind="llama"):
        if not (root / kind).exists():
            model_type, extra = ARCHITECTURES.get(kind, (kind, MORE_ARCHITECTURES.get(kind)))
            sizes = SIZES | extra | {"hidden_size": 64, "intermediate_size": 64, "initializer_range": 0.1}
            config = transformers.AutoConfig.for_model(model_type, vocab_size=len(tokenizer), pad_token_id=1, **sizes)
            torch.manual_seed(0)
            transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(root / kind)
            tokenizer.save_pretrained(root / kind)
        return root / kind

    return get


@pytest.fixture
def decoder(language_model, tmp_path):
    def make(kind="llama", task=None, folder=None, **keys):
        folder, task = folder or language_model(kind), task or make_task("binary", "f1", 2)
        context = Context({"y": task}, {"backbone": folder}, {"backbone": kind}, tmp_path)
        return Decoder(DecoderSettings(model="decoder", backbone=kind, **keys), context)

    return make


def library_logits(model, prompts):
    """The library's own next-token scores for whole prompts, one at a time, in float32."""
    library = transformers.AutoModelForCausalLM.from_pretrained(model.context.files["backbone"], dtype=torch.float32)
    if model.settings.layers and model.settings.layers[1] < library.config.num_hidden_layers:
        del library.base_model.get_submodule(model.backbone.anatomy.layers)[model.settings.layers[1] :]
    with torch.no_grad():
        return torch.stack([library(torch.tensor(ids)[None].long(), use_cache=False).logits[0, -1] for ids in prompts])


def fitted(model, labels=LIKED, texts=TEXTS):
    items = model.prepare(texts)
    model.fit(items, labels, Training(1))
    return model.predict(items)["y"]


@pytest.mark.parametrize("kind", [*KINDS, "gpt_neox"])
def test_zero_shot_equals_the_library_whatever_the_cache_and_the_batch(decoder, kind):
    for layers in (None, (1, 3), (2, 3), (1, 2)):
        model = decoder(kind, prompt=PROMPT, epochs=0, layers=layers)
        model.check()
        assert model.backbone.is_packed == (kind in KINDS)
        assert bool(model.backbone.opening) == (kind in KINDS)
        logits = library_logits(model, [item.ids for item in model._prompts(TEXTS[:6], with_opening=True)])
        no, yes = model.backbone.tokenizer.convert_tokens_to_ids(["No", "Yes"])
        expected = (logits[:, yes] - logits[:, no]).sigmoid().numpy()
        for rows in ([0, 1, 2, 3, 4, 5], [4], [5, 0]):
            found = model.predict(model.prepare([TEXTS[row] for row in rows]))["y"]
            # The library scales Gemma's embeddings in the 16 bits that they are held in.
            np.testing.assert_allclose(found, expected[rows], atol=5e-3 if "gemma" in kind else 1e-5)


@pytest.mark.parametrize("kind", ["llama", "gemma3", "gpt2"])
def test_the_packed_path_and_checkpointing_learn_what_the_padded_path_does(decoder, kind, monkeypatch):
    keys = {"layers": (1, 3), "epochs": 2, "optimizer": "sgd", "lr": 0.05, "head_lr": 2e-4, "lora": 4}
    packed, again = (fitted(decoder(kind, gradient_checkpointing=on, **keys)) for on in (False, True))
    monkeypatch.setattr(probes, "PACKED_KINDS", ())
    monkeypatch.setattr("outfold.backbones.decoder.backbone._OPEN", {})
    padded = decoder(kind, **keys)
    assert not padded.backbone.is_packed
    np.testing.assert_allclose(packed, fitted(padded), atol=1e-4)
    np.testing.assert_allclose(packed, again, atol=1e-6)
    assert abs(packed - fitted(decoder(kind, layers=(1, 3), epochs=0))).max() > 0.01


@pytest.mark.parametrize(
    ("name", "bits"),
    [("float32", 16), ("bfloat16", 16), ("float16", 16)]
    + [pytest.param(*case, marks=needs_bitsandbytes) for case in [("float32", 4), ("bfloat16", 4), ("float32", 8)]],
)
def test_adapters_train_over_shared_small_weights_and_reload(decoder, precision, tmp_path, name, bits):
    precision(name)
    keys = {"bits": bits, "layers": (1, 3), "epochs": 12, "lr": 1e-2, "head_lr": 5e-3, "lora": 4}
    model, other = decoder(**keys), decoder(**keys)
    values = fitted(model)
    assert ((values > 0.5) == LIKED["y"]).mean() > 0.8
    model.save(tmp_path)
    stored = load_file(tmp_path / "weights.safetensors")
    assert {key.split(".")[0] for key in stored if "lora_" not in key} == {"head", "objective"}
    assert {key.split(".")[3] for key in stored if "lora_" in key} == {"1", "2"}
    other.load(tmp_path)
    np.testing.assert_allclose(
        other.predict(other.prepare(TEXTS))["y"], values, atol=1e-2 if name != "float32" else 1e-5
    )
    first, second = (fold.network.stack.layers()[0].mlp.up_proj.base_layer.weight for fold in (model, other))
    assert first.data_ptr() == second.data_ptr()
    assert first.nbytes == 64 * 64 * bits / 8


def test_without_lora_a_fold_trains_its_own_copy_and_upper_layers_are_not_loaded(decoder):
    model = decoder(lora=0, layers=(1, 2), lr=3e-3)
    before = [weight.clone() for weight in model.backbone.pretrained.parameters()]
    fitted(model)
    assert len(model.backbone.pretrained.layers) == 2
    assert all(map(torch.equal, before, model.backbone.pretrained.parameters()))
    assert not torch.equal(
        *(
            owner.layers[1].mlp.up_proj.weight.float()
            for owner in (model.network.stack.model, model.backbone.pretrained)
        )
    )


def test_a_fold_and_then_the_frozen_weights_are_freed_without_the_garbage_collector(decoder):
    preparer, model = decoder(layers=(1, 3)), decoder(layers=(1, 3))
    items = preparer.prepare(TEXTS)
    model.fit(items, LIKED, Training(1))
    own = [weakref.ref(weight) for weight in model.network.parameters()]
    shared = [weakref.ref(weight) for weight in preparer.backbone.pretrained.parameters()]
    gc.collect()
    gc.disable()
    try:
        del model
        assert all(weight() is None for weight in own) and all(weight() is not None for weight in shared)
        del preparer
        assert all(weight() is None for weight in shared)
    finally:
        gc.enable()


@needs_bitsandbytes
def test_a_checkpoint_that_is_stored_in_4_bits_trains_as_it_is(decoder, language_model, tokenizer, tmp_path):
    small = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    library = transformers.AutoModelForCausalLM.from_pretrained(language_model(), quantization_config=small)
    for part in (library, tokenizer):
        part.save_pretrained(tmp_path / "small")
    with pytest.raises(InputError, match="Set bits = 4"):
        decoder(folder=tmp_path / "small").check()
    np.testing.assert_allclose(fitted(decoder(folder=tmp_path / "small", bits=4)), fitted(decoder(bits=4)), atol=0.02)


def test_a_cache_is_not_shared_between_openings(decoder):
    prompts = ("Is it great?\n{text}", "Is it awful?\n{text}")
    first, second = (decoder(prompt=prompt, layers=(2, 3)).prepare(TEXTS[:2])[0] for prompt in prompts)
    assert np.array_equal(first.ids, second.ids)
    assert not torch.allclose(first.states, second.states, atol=1e-3)


def test_a_prompt_is_what_the_chat_format_gives(tokenizer):
    prompter = Prompter(tokenizer, "Read:\n\n{text}\n{options}\nWhich?", chat=True, limit=200)
    (item,) = prompter.prompts([Text(("great w1", "dull"), ("sad", "", "glad"))], "ABC", "both", with_opening=True)
    turn = {"role": "user", "content": "Read:\n\ngreat w1\ndull\nA. sad\nC. glad\nWhich?"}
    assert item.ids.tolist() == tokenizer.apply_chat_template([turn])["input_ids"]
    assert (item.offered, item.was_cut) == ((0, 2), False)


@settings(max_examples=25)
@given(st.lists(st.text(max_size=80) | st.just("</s>{options}"), min_size=1, max_size=3), st.integers(40, 80))
def test_texts_are_cut_inside_the_prompt_and_stay_text(tokenizer, parts, limit):
    prompter = Prompter(tokenizer, PROMPT, chat=True, limit=limit + 10)
    (item,) = prompter.prompts([Text(tuple(parts))], [], "both", with_opening=True)
    written = tokenizer.decode(item.ids)
    assert len(item) == limit + 10 if item.was_cut else len(item) <= limit + 10
    assert written.startswith("<s>user\nIs it great?\n")
    assert written.endswith("\nAnswer:</s>\n<s>model\n")
    assert item.ids.tolist().count(tokenizer.eos_token_id) == 1


def test_class_names_are_the_answers_or_else_letters(decoder):
    for classes, answers in ((["sad", "flat", "glad"], None), (["very sad", "flat", "glad"], ["A", "B", "C"])):
        task = make_task("multiclass", "accuracy").model_copy(update={"classes": classes})
        model = decoder(task=task, epochs=0)
        logits = library_logits(model, [item.ids for item in model._prompts(TEXTS[:3], with_opening=True)])
        expected = logits[:, model.backbone.tokenizer.convert_tokens_to_ids(answers or classes)].softmax(1)
        np.testing.assert_allclose(model.predict(model.prepare(TEXTS[:3]))["y"], expected, atol=1e-5)


def test_options_are_answered_by_letter_and_one_not_on_offer_has_no_chance(decoder):
    task = make_task("choice", "accuracy", 3, options=["a", "b", "c"])
    texts = [Text(text.parts, ("great", "dull", "poor" * (row % 2))) for row, text in enumerate(TEXTS)]
    labels = {"y": np.eye(3)[1 - TABLE["liked"]]}
    values = fitted(decoder(task=task, epochs=12, lr=1e-2, head_lr=5e-3), labels, texts)
    assert (values[::2, 2] == 0).all() and (values[1::2, 2] > 0).all()
    assert (values.argmax(1) == labels["y"].argmax(1)).mean() > 0.8


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"answers": {"y": ["No", "Absolutely"]}}, "'Absolutely' is not a single token.*one short word"),
        ({"answers": {"y": ["No", "No"]}}, "the same token"),
        ({"answers": {"y": ["No"]}}, "needs 2 answers"),
        ({"epochs": 0, "task": make_task("regression", "rmse")}, "words cannot answer"),
        ({"max_length": 12}, "Raise max_length"),
        ({"layers": (1, 9)}, "only 3 layers"),
    ],
)
def test_what_cannot_work_is_refused_before_training(decoder, keys, message):
    with pytest.raises(InputError, match=message):
        decoder(**keys).check()


def test_other_checkpoints_are_refused_or_start_from_a_blank_head(decoder, checkpoint):
    for kind in ("bert", "deberta-v3"):
        with pytest.raises(InputError, match=r'not a causal language model\. Use model = "encoder"'):
            decoder(folder=checkpoint(kind)).check()
    headless = {"folder": checkpoint("llama"), "prompt": "{text}"}
    with pytest.raises(InputError, match="no chat format"):
        decoder(chat=True, **headless).check()
    with pytest.raises(InputError, match="without its language-model head"):
        decoder(answers={"y": ["dull", "great"]}, **headless).check()
    assert fitted(decoder(**headless)).std() > 0


def test_a_model_too_large_for_the_memory_is_refused_unread(decoder, language_model, tmp_path, monkeypatch):
    folder = shutil.copytree(language_model(), tmp_path / "large")
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | sizes))
    monkeypatch.setattr(memory, "free_memory", lambda: 5e9)
    with pytest.raises(InputError, match=r"needs 13\.0 GB.* 5\.0 GB free\. Set bits = 4"):
        decoder(folder=folder).check()


def test_a_run_covers_every_target_and_predicts_again_from_its_weights(project, language_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)  # Kaggle's image lacks it, and LoRA alone must not ask.
    keys = {"model": "decoder", "backbone": language_model(), "layers": [1, 3]}
    members = member("llm", lora=4, lr=5e-3, head_lr=5e-3, **keys) + member("asked", epochs=0, targets=["mood"], **keys)
    project.configure(members, HEAD.replace("count = 3", "count = 2"))
    project.run()
    assert np.isfinite(predictions(project.oof("llm"))).all()
    assert predictions(project.oof("asked")).shape == (90, 3)
    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")
    stars = (project.table(name)["stars"] for name in ("again.csv", "submissions/toy-quick.csv"))
    np.testing.assert_allclose(*stars, atol=1e-3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prompt": "Is it great?"}, "needs {text}"),
        ({"prompt": "{title} {text}"}, "has {title}"),
        ({"prompt": "{text} {options}"}, "no {options}"),
        ({"answers": {"likd": ["a", "b"]}}, "Did you mean 'liked'?"),
        ({"bits": 4, "lora": 0}, "set lora = 16"),
    ],
)
def test_bad_settings_name_their_remedy(project, language_model, keys, message):
    project.configure(member("llm", model="decoder", backbone=language_model(), **keys))
    assert message in project.refusal("run")


@pytest.mark.parametrize(
    ("kind", "name"),
    [("bert", "bfloat16"), *((kind, "float32") for kind in ("albert", "deberta-v3", "modernbert", "electra", "xlm"))],
)
def test_every_adapter_of_an_encoder_learns_and_nothing_else_is_stored(checkpoint, precision, tmp_path, kind, name):
    precision(name)
    context = Context({"y": make_task("binary", "f1", 2)}, {"backbone": checkpoint(kind)}, {"backbone": kind}, tmp_path)
    keys = EncoderSettings(model="encoder", backbone=kind, lora=2, lr=5e-3, layers=None if kind == "xlm" else (1, 3))
    model, other = Encoder(keys, context), Encoder(keys, context)
    values = fitted(model)
    model.save(tmp_path)
    stored = load_file(tmp_path / "weights.safetensors")
    assert {key.split(".")[0] for key in stored if "lora_" not in key} == {"head", "objective"}
    assert all(weight.any() for key, weight in stored.items() if "lora_B" in key)
    other.load(tmp_path)
    np.testing.assert_allclose(
        other.predict(other.prepare(TEXTS))["y"], values, atol=1e-2 if name != "float32" else 1e-5
    )


def test_an_adapted_layer_gives_what_peft_gives():
    layer, states = torch.nn.Sequential(torch.nn.Linear(6, 5)), torch.randn(2, 3, 6)
    add_lora([layer], 2)
    torch.nn.init.normal_(layer[0].lora_B["default"].weight)
    expected = super(Adapted, layer[0]).forward(states)
    torch.testing.assert_close(layer(states), expected)
    torch.testing.assert_close(states @ layer[0].weight.T + layer[0].bias, expected)
