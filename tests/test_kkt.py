import gzip
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import member, predictions
from scipy.special import softmax

from outfold.data.text import Text
from outfold.members.base import Training
from outfold.papers.kkt.conceptnet import Triple, read_triples
from outfold.papers.kkt.knowledge import content_words, sentence
from outfold.runs.model_factory import make_factory
from outfold.runs.workspace import Workspace
from outfold.training.device import hardware

TOLERANCE = 2e-3  # In float32. The cached states are rounded to float16.
VARIANTS = ["baseline", "duma", "key_turns", "knowledge", "kkt", "key_context"]
BIKE = Text(
    ("M: Look at the girl on the bike!\nW: She is smart.", "Where are they?"),
    ("At home.", "In class.", "On the street."),
)
NO_FACTS = Text(("", "zzz"), ("qqq", "", "xxx"))


@pytest.fixture
def kkt(checkpoint):
    def make(name="net", **changes):
        settings = {"model": "kkt", "backbone": checkpoint("nli"), "scorer": checkpoint("nli-bert"), "epochs": 1}
        return member(name, **settings | {"knowledge": "facts.tsv", "key_turns": 2, "facts": 5, "lr": 1e-3} | changes)

    return make


def untrained(project, members):
    project.use_dream(members)
    space = Workspace(project.toml, project.root)
    model = make_factory(space, "net").model(space.cache)
    torch.manual_seed(0)
    model.network = model.build().to(hardware().device).eval()
    return model, [*space.data.train.texts[:8], BIKE, NO_FACTS]


def by_the_paper(weights, heads, context, answer, key, context_facts, answer_facts):
    """Equations 1 to 6 for one option, written out."""
    (wq, wk, wv), (bq, bk, bv) = np.split(weights["project.weight"], 3), np.split(weights["project.bias"], 3)

    def mha(queries, keys):
        if not len(keys):
            return np.zeros_like(queries)
        parts = (np.split(x, heads, 1) for x in (queries @ wq.T + bq, keys @ wk.T + bk, keys @ wv.T + bv))
        return np.hstack([softmax(q @ k.T / np.sqrt(q.shape[1]), 1) @ v for q, k, v in zip(*parts, strict=True)])

    def duma(c, qa):
        return np.concatenate([mha(c, qa).mean(0), mha(qa, c).mean(0)])

    ck, qak = (np.array([mha(fact, fact).mean(0) for fact in facts]) for facts in (context_facts, answer_facts))
    refined = np.concatenate([duma(mha(context, context[key]), answer), duma(mha(context, ck), mha(answer, qak))])
    return weights["score.weight"][0] @ np.concatenate(
        [duma(context, answer), weights["fuse.weight"] @ refined + weights["fuse.bias"]]
    )


@pytest.mark.parametrize("shared", [False, True])
@torch.no_grad()
def test_the_network_computes_the_papers_equations(project, kkt, shared):
    model, texts = untrained(project, kkt(nli_head=False, share_context=shared))
    network, questions = model.network, model.prepare(texts[:-1])
    weights = {name: weight.cpu().double().numpy() for name, weight in network.head.state_dict().items()}
    batch = network.collate(questions)
    scores = network(batch, network.embed(batch)).cpu()
    for question, ours in zip(questions, scores, strict=True):
        for option, key, option_facts in zip(
            question.options, question.key_tokens(), question.option_facts, strict=True
        ):
            passage, alone = question.passages[option.passage], network.collate([question])
            states = (
                network.stack(alone.packed, network.embed(alone)).cpu().numpy()[alone.packed.starts[option.passage] :]
            )
            facts = (
                [question.encoded_facts[fact].states.cpu().float().numpy() for fact in chosen]
                for chosen in (question.passage_facts[option.passage], option_facts)
            )
            expected = by_the_paper(weights, 4, states[passage.context], states[option.span], key, *facts)
            assert ours[option.place] == pytest.approx(expected, abs=1e-4)
    assert {bool(facts) for question in questions for facts in question.option_facts} == {True, False}
    assert {bool(key.all()) for question in questions for key in question.key_tokens()} == {True, False}


@pytest.mark.parametrize(
    ("variant", "shared"), [*((variant, False) for variant in VARIANTS), ("kkt", True), ("key_context", True)]
)
def test_padding_batch_and_option_order_change_nothing(project, kkt, variant, shared):
    model, texts = untrained(project, kkt(variant=variant, share_context=shared, max_length=48, layers=[1, 3]))
    if variant != "baseline":
        torch.nn.init.normal_(model.network.head.score.weight)
    together = model.predict(model.prepare(texts))["answer"]
    assert together[-1, 1] == 0
    np.testing.assert_allclose(together.sum(1), 1, atol=1e-5)
    alone = np.concatenate([model.predict(model.prepare([text]))["answer"] for text in texts])
    np.testing.assert_allclose(alone, together, atol=TOLERANCE)
    mirrored = [text._replace(options=text.options[::-1]) for text in texts]
    np.testing.assert_allclose(model.predict(model.prepare(mirrored))["answer"][:, ::-1], together, atol=TOLERANCE)


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_half_precision_stays_near_float32(project, kkt, precision, name):
    outputs = []
    for chosen in ("float32", name):
        precision(chosen)
        model, texts = untrained(project, kkt(nli_head=False))
        outputs.append(model.predict(model.prepare(texts))["answer"])
    assert outputs[1][-1, 1] == 0
    assert 0 < np.abs(outputs[0] - outputs[1]).max() < 0.02


def test_it_starts_from_what_the_nli_checkpoint_knows(project, kkt):
    outputs = []
    for variant in ("baseline", "kkt"):
        model, texts = untrained(project, kkt(variant=variant))
        outputs.append(model.predict(model.prepare(texts))["answer"])
    np.testing.assert_allclose(*outputs, atol=1e-5)


def test_each_option_has_its_own_key_turns_and_overflow_keeps_the_relevant_ones(project, kkt):
    model, texts = untrained(project, kkt(max_length=128))
    for reading in model.read([text for text in texts if len(text.turns) > 2]):
        np.testing.assert_array_equal(reading.key_turns, np.argsort(-reading.scores.round(3), 0, kind="stable")[:2].T)
    long = BIKE._replace(parts=("W: It is fine today.\n" * 40 + "M: We are on the street.", BIKE.question))
    (question,) = model.compose([long])
    assert max(len(passage.tokens) for passage in question.passages) <= 128
    assert 40 in question.passages[2].turns


def test_facts_are_filtered_rewritten_and_found_by_content_words(project, kkt):
    assert sentence(Triple("Causes", "virus", "disease", 1)) == "virus causes disease"
    assert sentence(Triple("UsedFor", "pen", "writing", 1)) == "pen is used for writing"
    assert content_words("W: She quickly rode the red bikes.") == ["rode", "red", "bikes"]
    edges = [
        ("en/bike/n", "en/street", 2),
        ("en/bike", "en/home", 3),
        ("en/bike", "en/class", 0.5),
        ("en/bike", "fr/bed", 9),
        ("en/bike", "en/velodrome", 9),
    ]
    with gzip.open(project.root / "dump.csv.gz", "wt") as file:
        file.writelines(
            f"/a/x\t/r/AtLocation\t/c/{head}\t/c/{tail}\t{json.dumps({'weight': weight})}\n"
            for head, tail, weight in edges
        )
    assert len(list(read_triples(project.root / "dump.csv.gz"))) == 4
    knowledge = untrained(project, kkt(knowledge="dump.csv.gz"))[0].knowledge
    assert knowledge.facts("I like bikes.") == ["bike is found at home", "bike is found at street"]
    assert knowledge.across(["The street.", "The bike.", "The home."], 5) == [
        "bike is found at street",
        "bike is found at home",
    ]


def test_a_run_and_its_explanation(project, kkt, checkpoint):
    cheap = member("nli", model="nli", backbone=checkpoint("nli"), layers=[1, 3]) + member("words", model="linear")
    project.use_dream(kkt(layers=[1, 3]) + cheap)
    (project.root / "annotator1_dev.txt").write_text("dialogueID\tquestionIndex\ttype\ns-46\t1\tcl\n")
    project.run()
    oof, submission = project.oof("net"), project.table("submissions/toy-quick.csv")
    assert list(oof) == ["fold", "answer", "pred_answer_0", "pred_answer_1", "pred_answer_2"]
    assert oof.groupby(oof.index.str.partition(":").get_level_values(0))["fold"].nunique().max() == 1
    assert list(submission) == ["id", "answer"]
    assert set(submission["answer"]) <= {0, 1, 2}
    page = (project.root / "submissions/toy-quick.html").read_text()
    assert "dialogue length" in page
    assert "commonsense" in page
    shown = project.run("explain", "s-3:1").out
    assert shown.count(" *") == 1 + 3 * 2
    assert "doctor is found at hospital" in shown
    assert f"{oof['pred_answer_2']['s-3:1']:.3f}" in shown
    assert "no question" in project.refusal("explain", "s-3:9")
    project.run("predict", project.root / "test.json", "--output", project.root / "again.csv")
    assert project.table("again.csv").equals(submission)


def test_training_ends_with_the_epoch_that_was_best_on_dev(project, kkt, checkpoint):
    model, texts = untrained(project, kkt(backbone=checkpoint("albert"), epochs=3, train_embeddings=True))
    items, verdicts, by_epoch = model.prepare(texts[:8]), iter([0.4, 0.6, 0.5]), []

    def judge(trained):
        by_epoch.append(trained.predict(items)["answer"])
        return next(verdicts)

    model.fit(items, {"answer": np.eye(3)[np.arange(8) % 3]}, Training(0, judge=judge))
    distances = [np.abs(model.predict(items)["answer"] - chances).max() for chances in by_epoch]
    assert distances[1] < 1e-6
    assert min(distances[0], distances[2]) > 1e-4


def test_the_papers_protocol_scores_on_dev(project, kkt):
    project.use_dream(kkt() + '[profiles.paper]\nmembers = ["net"]\nprotocol = "dev"')
    project.run("train")
    oof = project.oof("net")
    scores = json.loads((project.root / "oof/toy/net.json").read_text())["fold_scores"]["answer"]
    assert len(oof) == 15
    assert scores == pytest.approx([np.mean(predictions(oof).argmax(1) == oof["answer"])], abs=1e-6)


def test_multiple_choice_from_a_table_with_any_number_of_options(project, checkpoint):
    random, rows = np.random.default_rng(0), []
    for i in range(60):
        options = [f"w{word}" for word in random.permutation(40)[: 2 + i % 4]]
        right = random.integers(len(options))
        rows.append([i, f"It is {options[right]} today.", "Which is it?", "ABCDE"[right], *(options + [""] * 3)[:5]])
    table = pd.DataFrame(rows, columns=["id", "passage", "question", "answer", *"ABCDE"])
    project.save("train.csv", table[:48])
    project.save("test.csv", table[48:].drop(columns="answer"))
    assert (
        project.call(
            "init", project.root / "train.csv", project.root / "test.csv", "--output", project.root / "new/toy.toml"
        ).code
        == 0
    )
    head = (project.root / "new/toy.toml").read_text().replace("../", "").partition("[members")[0]
    project.configure(
        member("words", model="linear") + member("net", model="encoder", backbone=checkpoint(), epochs=1), head
    )
    project.run()
    assert list(project.table("submissions/toy-quick.csv")["answer"]) == list(table["answer"][48:])
    assert not predictions(project.oof("net").loc[["0", "4"]])[:, 2:].any()
    project.edit("train.csv", 0, "answer", "E")
    assert "line 2" in project.refusal()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[2].pop(), "dialogue number 3"),
        (lambda data: data[2].__setitem__(0, "one string"), "dialogue s-3"),
        (lambda data: data[2][1][0].pop("choice"), "question s-3:1"),
        (lambda data: data[2][1][0].update(answer="None of these."), "s-3:1: the answer 'None of these.'"),
    ],
)
def test_a_malformed_dialogue_is_named(project, kkt, damage, words):
    project.use_dream(kkt())
    data = json.loads((project.root / "train.json").read_text())
    damage(data)
    (project.root / "train.json").write_text(json.dumps(data))
    assert words in project.refusal("run")


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "is missing"), ("a\tb\n", "line 1"), ("relation,head,tail,weight\n", "no English fact")],
)
def test_it_never_runs_without_knowledge(project, kkt, content, words):
    project.use_dream(member("words", model="overlap") + kkt(knowledge="facts.txt"))
    if content:
        (project.root / "facts.txt").write_text(content)
    message = project.refusal("run")
    assert "facts.txt" in message
    assert words in message
    assert not project.jobs()


@pytest.mark.skipif(
    not os.environ.get("OUTFOLD_DATA"), reason="set OUTFOLD_DATA to the input folder with DREAM and ConceptNet"
)
def test_the_papers_examples_on_the_real_components(tmp_path):
    space = Workspace("dream", tmp_path, Path(os.environ["OUTFOLD_DATA"]))
    model = make_factory(space, "xsmall-kkt").model(space.cache)
    rows = space.data.train
    row = next(i for i, text in enumerate(rows.texts) if "my cooking" in text.turns[0] and "think of" in text.question)
    (reading,) = model.read([rows.texts[row]], score_all=True)
    ranked = np.argsort(-reading.scores[:, int(rows.labels["answer"][row])])
    best = " ".join(rows.texts[row].turns[turn] for turn in ranked[:3])  # Of eight; the paper's table joins some.
    assert "I like it very much" in best
    assert "so good at cooking" in best
    assert "bike is found at street" in model.knowledge.facts(BIKE.turns[0])
