import itertools
import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import make_task, member
from hypothesis import given
from hypothesis import strategies as st
from kinds import EXAMPLES, rows
from test_tokenizing import FAMILIES, SPACES, WORDS, tokenizer

from outfold.members.tokens.outputs import row_prediction
from outfold.tables.reading import table_from_frame
from outfold.tasks.entities import Scheme
from outfold.tasks.ragged import Ragged
from outfold.tasks.span import word_jaccard
from outfold.tasks.span_search import best_spans

SPAN = make_task("span", "word_jaccard")
BIO = ["O", "B-a", "I-a", "B-b", "I-b"]
BIOES = [*BIO, "E-a", "S-a", "E-b", "S-b"]
LINEAR = '[members.tfidf]\nmodel = "linear"\n'


def table_of(**columns):
    return table_from_frame(pd.DataFrame(columns), "rows", verbatim=list(columns))


def through_tokens(task, truth, table, family, limit):
    """The answer of a model that has learnt its tokens' labels by heart."""
    (text,) = task.first_texts(table)
    label = task.as_prediction(truth, [text])[0]
    (windows,) = tokenizer(family).windows([[text, "x"]], limit)
    outputs = [(own.offsets, 30 * task.token_labels(label, text, own.offsets) - 15) for own in windows]
    return task.decide(task.checked([row_prediction(task, text, outputs)], [text]), {}, table)


@pytest.mark.parametrize("family", FAMILIES)
@given(st.lists(st.tuples(SPACES, WORDS), min_size=1, max_size=20), st.data(), st.sampled_from([16, 200]))
def test_a_spans_own_offsets_give_it_back(family, pairs, data, limit):
    first = data.draw(st.integers(0, len(pairs) - 1))
    last = data.draw(st.integers(first, len(pairs) - 1))
    text, label = ("".join(itertools.chain(*part)) for part in (pairs, pairs[first : last + 1]))
    table = table_of(text=[text], y=[label])
    truth = SPAN.read_labels(table)
    assert SPAN.decide(SPAN.as_prediction(truth, [text]), {}, table)["text"][0] == label
    assert word_jaccard(through_tokens(SPAN, truth, table, family, limit)["text"][0], SPAN.shown(truth, table)[0]) == 1


@pytest.mark.parametrize("family", FAMILIES)
@given(st.lists(st.tuples(WORDS | st.just("a b"), st.sampled_from(BIO)), min_size=1, max_size=20))
def test_every_word_gets_its_tag_back_through_windows(family, pairs):
    task = make_task("tags", "entity_f1", strict=False).model_copy(update={"classes": BIO})
    table = table_of(text=[[word for word, _ in pairs]], y=[[tag for _, tag in pairs]])
    truth = task.read_labels(table)
    assert through_tokens(task, truth, table, family, 16).values.tolist() == truth.values.tolist()


def test_word_jaccard_follows_a_worked_example():
    table = table_of(text=["So good, so very GOOD", "bad"], y=["good, so very", "bad"])
    answers = SPAN.read_answers(table_of(y=["So very good", ""]), ["y"], table)
    assert SPAN.score(SPAN.read_labels(table), answers, table) == pytest.approx((2 / 4 + 0) / 2)


def test_a_label_is_looked_for_as_whole_words_first():
    table = table_of(text=["this is it", "one  Two", "NA then"], y=["is", "one two", "NA"])
    assert SPAN.read_labels(table).tolist() == [[5, 7], [0, 8], [0, 2]]


@given(st.integers(0, 10_000))
def test_the_chosen_span_has_the_best_expected_score(seed):
    random, text, values = np.random.default_rng(seed), "ab cd  ef gh", np.zeros((12, 2))
    starts, ends = random.choice([0, 3, 4, 6, 7], 3, replace=False), random.choice([4, 7, 8, 9, 11], 3, replace=False)
    values[starts, 0], values[ends, 1] = random.dirichlet(np.ones(3), 2)
    chances = {text[a : b + 1]: values[a, 0] * values[b, 1] for a in starts for b in ends if a <= b}
    expected = {one: sum(chance * word_jaccard(one, other) for other, chance in chances.items()) for one in chances}
    start, end = best_spans(Ragged.of([np.zeros((0, 2)), values, values]), ["", text, text], 1.0)[2]
    assert expected[text[start:end]] == pytest.approx(max(expected.values()), abs=1e-5)


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 10_000), st.sampled_from([BIO, BIOES]))
def test_entity_f1_equals_seqevals(seed, names):
    f1_score = pytest.importorskip("seqeval.metrics").f1_score
    random, task = np.random.default_rng(seed), make_task("tags", "entity_f1").model_copy(update={"classes": names})
    lengths = random.integers(1, 7, 12)
    truth = Ragged(random.integers(len(names), size=lengths.sum()).astype(float), lengths)
    answers = truth.like(np.where(random.random(lengths.sum()) < 0.3, random.permutation(truth.values), truth.values))
    assert task.score(truth, answers, None) == pytest.approx(f1_score(*task.readable(truth, answers, None)))


@given(st.integers(0, 10_000), st.sampled_from([BIO, BIOES]))
def test_viterbi_finds_the_best_valid_tags(seed, names):
    def valid(path):
        text = " ".join(names[tag] for tag in path) + " "
        entity = r"B-(.) (I-\2 )*" if names == BIO else r"S-. |B-(.) (I-\2 )*E-\2 "
        return re.fullmatch(rf"(O |{entity})*", text)

    scores = Ragged.of([np.random.default_rng([seed, size]).normal(size=(size, len(names))) for size in (2, 0, 3, 1)])
    for own, found in zip(scores, Scheme(names).likeliest(scores), strict=True):
        paths = sorted(
            itertools.product(range(len(names)), repeat=len(own)),
            key=lambda path: -own[range(len(own)), list(path)].sum(),
        )
        assert tuple(found) == next(path for path in paths if not path or valid(path))


@pytest.mark.parametrize("suffix", ["conll", "jsonl"])
def test_tags_are_submitted_in_the_training_files_form(project, suffix):
    def content(table, tagged):
        pairs = [(text.split(), tags.split()) for text, tags in zip(table["text"], table["tags"], strict=True)]
        if suffix == "jsonl":
            return "".join(
                json.dumps({"words": words} | ({"tags": tags} if tagged else {}), separators=",:") + "\n"
                for words, tags in pairs
            )
        return "".join(
            "".join(f"{word} {tag}\n" if tagged else f"{word}\n" for word, tag in zip(*pair, strict=True)) + "\n"
            for pair in pairs
        )

    (project.root / f"train.{suffix}").write_text(content(rows(150), True))
    (project.root / f"test.{suffix}").write_text(content(rows(12, 1), False))
    head = f'name = "toy"\ntext = "words"\n[files]\ntrain = "train.{suffix}"\ntest = "test.{suffix}"\n'
    project.configure(LINEAR, head + '[folds]\ncount = 2\n[targets.tags]\nkind = "tags"\nmetric = "entity_f1"\n')
    project.run()
    assert (project.root / f"submissions/toy-quick.{suffix}").read_text() == content(rows(12, 1), True)


@pytest.mark.parametrize("name", ["substring", "tags"])
def test_the_encoder_learns_over_several_windows(project, checkpoint, name):
    net = member("net", model="encoder", backbone=checkpoint(), layers=[0, 1], lr=1e-2, max_length=8, epochs=6)
    EXAMPLES[name].write(project, net + "head_lr = 1e-2\ntrain_embeddings = true\n")
    project.run("train")
    project.run("submit")
    assert project.summary()["targets"][EXAMPLES[name].target]["cv"] > 0.8


@pytest.mark.parametrize(
    ("name", "column", "cell", "cause"),
    [
        ("substring", "phrase", "elsewhere", "which is not in that row's passage"),
        ("offsets", "end", 999, "must mark a stretch of passage"),
        ("tags", "tags", "O O", "which has 2 tags for"),
        ("one_hot", "sad", 0.5, "adds up to"),
        ("set columns", "great", None, "the row's other labels are given"),
        ("set columns", "great", 0.5, "needs 0 or 1"),
    ],
)
def test_a_bad_label_is_refused_with_its_cause(project, name, column, cell, cause):
    train = rows(30).astype({column: object})
    train.loc[4, column] = cell
    EXAMPLES[name].write(project, LINEAR, train)
    assert cause in project.refusal()


def test_trees_move_a_spans_edges_to_where_no_token_starts(project):
    """These labels start two characters late, as if they had been made on another copy of the text."""
    pytest.importorskip("lightgbm")
    table, trees = rows(150), member("edges", model="span_trees", oofs="tfidf", rounds=30, leaf_rows=5)
    EXAMPLES["offsets"].write(project, LINEAR + trees, table.assign(start=table["start"] + 2))
    project.run()
    scores = project.summary()["targets"]["span"]["members"]
    assert scores["tfidf"]["cv"] < 0.1 and scores["edges"]["cv"] > 0.9
    project.save("few.csv", project.table("test.csv")[5:8])
    project.run("predict", project.root / "few.csv", "--output", project.root / "few-said.csv")
    submitted = project.table("submissions/toy-quick.csv")[5:8].reset_index(drop=True)
    pd.testing.assert_frame_equal(project.table("few-said.csv"), submitted)


def test_span_trees_are_refused_for_tags(project):
    EXAMPLES["tags"].write(project, LINEAR + member("a", model="span_trees", oofs="tfidf"))
    assert "cannot learn a tags target" in project.refusal()
