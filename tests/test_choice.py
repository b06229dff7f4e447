"""The members for multiple choice that are no part of a paper."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from outfold.backbones.packing import Packed
from outfold.data.text import Text
from outfold.members.base import Context, Training
from outfold.members.choice.encoder import ChoiceEncoder
from outfold.members.choice.features import measures
from outfold.members.choice.linear import ChoiceLinear
from outfold.members.choice.overlap import Overlap
from outfold.members.choice.settings import ChoiceEncoderSettings, ChoiceLinearSettings, OverlapSettings
from outfold.papers.kkt.settings import KKTSettings
from outfold.tasks.choice import Choice
from outfold.training.device import hardware

TARGETS = {"answer": Choice(metric="accuracy", options=["options"], classes=list("ABCD"))}
QUESTIONS = [
    Text(("Where is the doctor?",), ("At home.", "In the hospital.", "", "On the street.")),
    Text(("M: Where is my bike?\nW: At home.", "Where is it?"), ("In class.", "At home.", "On the street.", "")),
]


@pytest.fixture
def encoder(checkpoint, tmp_path):
    def make(kind="bert", **settings):
        context = Context(TARGETS, {"backbone": checkpoint(kind)}, {"backbone": kind}, tmp_path)
        model = ChoiceEncoder(ChoiceEncoderSettings(model="choice_encoder", backbone=kind, **settings), context)
        torch.manual_seed(0)
        model.network = model.build().to(hardware().device)
        return model

    return make


def linear(tmp_path):
    return ChoiceLinear(ChoiceLinearSettings(model="choice_linear"), Context(TARGETS, {}, {}, tmp_path))


def chances(model, texts):
    return model.predict(model.prepare(texts))["answer"]


def exam(count, make_options):
    """Rows with a question alone. `make_options` lists the right option first, and they are then shuffled."""
    random, texts, answers = np.random.default_rng(0), [], []
    for _ in range(count):
        options, order = make_options([f"w{word}" for word in 100 + random.permutation(900)]), random.permutation(4)
        texts.append(Text(("Which is it?",), tuple(options[place] for place in order)))
        answers.append(order == 0)
    return texts, np.array(answers, float)


def edited_from_the_right_one(words):
    return [" ".join(words[:3]), *(" ".join([*words[:at], words[3 + at], *words[at + 1 : 3]]) for at in range(3))]


def told_by_one_word(words):
    return [f"{first} {word}" for first, word in zip(("often", "never", "every", "fully"), words, strict=False)]


@pytest.mark.parametrize("make_options", [edited_from_the_right_one, told_by_one_word])
def test_the_linear_member_learns_from_the_options_alone_and_reloads(tmp_path, make_options):
    texts, answers = exam(80, make_options)
    model, again = linear(tmp_path), linear(tmp_path)
    model.fit(model.prepare(texts[:60]), {"answer": answers[:60]}, Training(0))
    model.save(tmp_path)
    again.load(tmp_path)
    np.testing.assert_array_equal(chances(again, texts[60:]).argmax(1), answers[60:].argmax(1))
    assert chances(again, QUESTIONS)[0, 2] == 0


@pytest.mark.parametrize(("kind", "settings"), [(ChoiceLinear, ChoiceLinearSettings), (Overlap, OverlapSettings)])
def test_row_weights_decide_between_labels_that_disagree(tmp_path, kind, settings):
    model = kind(settings(model="any"), Context(TARGETS, {}, {}, tmp_path))
    items, answers = model.prepare([Text(("Which?",), ("a", "a much longer one"))] * 20), np.eye(4)[np.arange(20) % 2]
    for favoured in (0, 1):
        model.fit(items, {"answer": answers}, Training(0, weights=0.2 + 1.6 * answers[:, favoured]))
        assert model.predict(items[:1])["answer"][0, favoured] > 0.75


@given(st.lists(st.text(min_size=1, max_size=20), min_size=2, max_size=5), st.text(max_size=20))
def test_measures_are_finite_and_ignore_the_order_of_options(options, question):
    forwards, backwards = (measures(Text((question,), tuple(order))) for order in (options, options[::-1]))
    assert np.isfinite(forwards).all()
    np.testing.assert_allclose(forwards, backwards[::-1], atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pooling": "query", "layers": (1, 2)},
        {"pooling": "mean", "share_context": True},
        {"pooling": "query", "share_context": True, "kind": "deberta-v3"},
    ],
)
def test_an_options_chance_depends_on_neither_its_place_nor_its_batch(encoder, settings):
    model = encoder(**settings)
    together = chances(model, QUESTIONS)
    assert together[0, 2] == together[1, 3] == 0
    assert np.ptp(together[1, :3]) > 1e-3
    mirrored = [chances(model, [text._replace(options=text.options[::-1])])[0, ::-1] for text in QUESTIONS]
    np.testing.assert_allclose(mirrored, together, atol=5e-4)


@pytest.mark.parametrize("kind", ["bert", "deberta-v3", "modernbert"])
def test_in_a_shared_context_each_query_reads_the_context_and_its_own_option(encoder, kind):
    model = encoder(kind, pooling="query", share_context=True, layers=(1, 2))
    (question,) = model.prepare(QUESTIONS[1:])
    tokens = question.passages[0].tokens
    states = tokens.states.float()

    def summaries(changed_branch=None):
        chosen = torch.from_numpy(tokens.branches == changed_branch).to(states.device)
        with torch.no_grad():
            changed = torch.where(chosen[:, None], states.flip(1), states).to(hardware().device)
            return model.network.stack.summarise(Packed([tokens], hardware().device), changed)

    for branch, expected in [(0, [True, True, True]), (1, [True, False, False]), (3, [False, False, True])]:
        assert ((summaries(branch) - summaries()).abs().amax(1) > 1e-6).tolist() == expected


@pytest.mark.parametrize("kind", ["deberta-v3", "modernbert"])
def test_the_queries_of_a_shared_context_give_the_same_chances_in_bf16(encoder, precision, kind):
    expected = chances(encoder(kind, pooling="query", share_context=True), QUESTIONS)
    precision("bfloat16")
    np.testing.assert_allclose(
        chances(encoder(kind, pooling="query", share_context=True), QUESTIONS), expected, atol=0.01
    )


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        ("relevant", [True, True, False]),  # The room that is left goes to the first lines.
        ("start", [True, False, False]),
        ("end", [False, False, True]),
        ("both", [True, False, True]),
    ],
)
def test_keep_says_what_is_left_of_a_long_context(encoder, keep, expected):
    filler = ["It is."] * 20
    turns = [filler[0], *filler, "The doctor is at the hospital.", *filler, filler[0]]
    text = Text(("\n".join(turns), "Where is the doctor?"), ("At home.", "In class."))
    (question,) = encoder(keep=keep, max_length=32).prepare([text])
    for passage in question.passages:
        assert len(passage.tokens) <= 32
        assert len(passage.context) == len(passage.turns)
        assert [turn in passage.turns for turn in (0, 21, 42)] == expected


def test_the_encoders_jobs_are_named_as_those_of_kkts_baseline():
    keys = {"backbone": "any", "epochs": 1}
    general = ChoiceEncoderSettings(model="choice_encoder", **keys).model_dump(exclude_defaults=True)
    baseline = KKTSettings(model="kkt", variant="baseline", **keys).model_dump(exclude_defaults=True)
    assert general == baseline == {"model": "kkt", "variant": "baseline", **keys}
