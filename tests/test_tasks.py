"""The contract that every kind of target keeps, and each kind's way from folds to predictions for new rows."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import LINEAR, member
from kinds import EXAMPLES, rows

import outfold
from outfold import config
from outfold.data.dataset import load_dataset
from outfold.tables.reading import read_table
from outfold.tasks import KINDS, Task
from outfold.tasks.heads import Value
from outfold.tasks.metrics import Metric
from outfold.tasks.ragged import flat, has_label

PLAIN_LINEAR = '[members.tfidf]\nmodel = "linear"\n'


class Count(Task):
    """A kind of target that outfold does not have."""

    kind: str = "count"
    head = Value()
    metrics = {"near": Metric(lambda truth, answers: (abs(truth - answers) <= 1).mean(), decided=True)}

    def decide(self, values, decision, table):
        return values.round().clip(0).astype(int)


def test_a_new_kind_of_target_runs_from_folds_to_submission(project):
    project.save(
        "train.csv", rows(90).assign(count=lambda table: (2 * table["stars"]).round())[["id", "text", "count"]]
    )
    head = 'name = "toy"\ntext = "text"\n[files]\ntrain = "train.csv"\ntest = "test.csv"\n'
    project.configure(LINEAR, head + '[targets.count]\nkind = "count"\nmetric = "near"\n')
    project.run()
    assert project.table("submissions/toy-quick.csv")["count"].dtype == int
    summary = project.summary()["targets"]["count"]
    assert summary["cv"] > summary["baseline"]


def test_every_kind_has_an_example():
    assert {example.keys["kind"] for example in EXAMPLES.values()} == set(KINDS) - {"count"}


def saved(cells, path):
    pd.DataFrame({"id": range(len(next(iter(cells.values())))), **cells}).to_csv(path, index=False)
    return read_table(path)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_task_keeps_the_contract(project, name):
    example, train = EXAMPLES[name], rows(30)
    train[example.labels] = train[example.labels].astype(object)
    train.loc[3, example.labels] = "" if example.keys["kind"] == "span" else "NA"
    example.write(project, PLAIN_LINEAR, train)
    data = load_dataset(config.load(project.toml), project.root)
    task, truth = data.targets[example.target], data.train.labels[example.target]
    assert not has_label(truth)[3]
    assert np.isnan(task.strata(truth, 5)).tolist() == (~has_label(truth)).tolist()
    assert has_label(task.as_prediction(truth, data.train.first_texts)).tolist() == has_label(truth).tolist()

    known = np.flatnonzero(has_label(truth))
    truth, table = truth[known], data.train.inputs.iloc[known]
    texts = task.first_texts(table)
    perfect = task.checked(task.as_prediction(truth, texts), texts)
    assert flat(task.as_truth(perfect)) == pytest.approx(flat(truth))
    stored = task.read_predictions(saved(task.prediction_cells(perfect), project.root / "oof.csv"))
    assert flat(task.checked(stored, texts)) == pytest.approx(flat(perfect))
    with pytest.raises(ValueError, match=r"shape|numbers"):
        task.checked(perfect[np.arange(2)], texts)

    answers = task.decide(perfect, {}, table)
    cells = dict(zip(task.answer_columns, task.answer_cells(answers, table), strict=True))
    read = task.read_answers(saved(cells, project.root / "answers.csv"), task.answer_columns, table)
    assert task.score(truth, answers, table) == task.score(truth, read, table) == pytest.approx(1)
    assert all(task.score(truth, constant, table) < 0.9 for constant in task.constant_answers(truth, table))
    assert len({tuple(decision) for decision in task.decisions(truth, perfect)}) <= 1
    assert np.abs(task.errors(truth, perfect, table)).max() < 1e-9
    assert list(task.shown(truth, table)) == pytest.approx(list(task.shown_prediction(perfect, table)))
    assert type(task)(**json.loads(task.model_dump_json())).model_dump() == task.model_dump()


@pytest.mark.parametrize("name", [name for name, example in EXAMPLES.items() if example.learnable])
@pytest.mark.draws
def test_a_kind_goes_from_folds_to_new_rows(project, checkpoint, name):
    example = EXAMPLES[name]
    net = member("net", model="encoder", backbone=checkpoint(), layers=[2, 3], lr=5e-3, max_length=8, epochs=1)
    pinned = f'[profiles.quick]\nmembers = ["tfidf", "net"]\nweights.{example.target} = {{ tfidf = 9, net = 1 }}'
    example.write(project, PLAIN_LINEAR + net + pinned)
    project.run()
    path = project.root / "submissions/toy-quick.csv"
    scores = project.run("score", path, "--gold", project.root / "gold.csv", "--json").out
    assert (
        min(json.loads(scores)[example.target], project.summary()["targets"][example.target]["cv"]) > example.learnable
    )
    submission = project.table(path)
    assert list(submission) == ["id", *(example.sample or [example.text] * ("tags" in name) + example.labels)]

    study = outfold.load(project.toml, workdir=project.root)
    assert set(study.leaderboard().index) == {"tfidf", "net", "blend", "best constant"}
    assert len(study.worst(n=3)) == 3
    assert set(example.labels) <= set(study.frame)

    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")
    again = project.table("again.csv").set_index("id").loc[submission["id"]].reset_index()
    pd.testing.assert_frame_equal(again, submission, atol=1e-5)
