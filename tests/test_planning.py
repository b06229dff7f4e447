"""The cost model and the planner, on machines that are described and not measured."""

import tomllib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import HEAD, LINEAR, member, reviews
from hypothesis import given
from hypothesis import strategies as st

import outfold
from outfold.data.dataset import load_dataset
from outfold.errors import InputError
from outfold.init.planning import Planner, first_member, parse_budget, plan_members
from outfold.init.traits import family_of
from outfold.members.encoder import EncoderSettings
from outfold.members.linear import LinearSettings
from outfold.runs import cost
from outfold.runs.budget import Budget, Forecast
from outfold.runs.machine import Machine, steady_seconds, times_as_fast
from outfold.runs.plan import Plan
from outfold.runs.workload import Workload
from outfold.runs.workspace import Workspace

CPU, GPU = Machine("cpu", 9e11, 2, 16e9), Machine("gpu", 5e13, 4, 15e9, is_gpu=True)


def workload(rows=8000, length=30, unit="row"):
    options, columns = 4 if unit == "option" else 1, {"a": length / 2, "b": length / 2}
    return Workload(np.full(10, length), rows, rows // 4, options, 5, unit, 1, columns=columns)


def planned(work, machine=CPU, seconds=2700, disk=1e11, family="english"):
    return Planner(work, machine, seconds, disk, family, first_member(work.unit)).filled()


@given(
    st.integers(100, 200_000),
    st.integers(5, 2000),
    st.sampled_from(["row", "option", "token"]),
    st.sampled_from([CPU, GPU]),
    st.integers(10, 30_000),
    st.sampled_from([1e8, 1e11]),
)
def test_a_plan_starts_with_tfidf_and_keeps_to_time_and_disk(rows, length, unit, machine, seconds, disk):
    plan = planned(workload(rows, length, unit), machine, seconds, disk)
    needed = cost.total(plan.costs().values())
    assert next(iter(plan.members)) == "tfidf"
    assert len(plan.members) == 1 or (needed.seconds <= seconds and needed.disk <= disk)


@pytest.mark.parametrize("unit", ["row", "option", "token"])
@pytest.mark.parametrize("seconds", [1200, 2700, 7200])
def test_a_plan_uses_most_of_its_budget(unit, seconds):
    assert cost.total(planned(workload(unit=unit), seconds=seconds).costs().values()).seconds > 0.6 * seconds


@pytest.mark.parametrize("flops", [3e10, 1.6e11, 4e11])
@pytest.mark.parametrize(
    ("work", "family"),
    [
        (workload(25_000, 290), "english"),
        (workload(120_000, 50), "multilingual"),
        (workload(100_000, 28), "pairs"),
        (workload(20_000, 28, "option"), "pairs"),
        (workload(30_000, 25, "token"), "english"),
        (replace(workload(24_000, 25, "token"), kind="span"), "english"),
    ],
)
def test_large_data_still_gets_a_backbone_and_uses_its_budget(work, family, flops):
    plan = planned(work, replace(CPU, flops=flops), 1800, family=family)
    trained = [keys for keys in plan.members.values() if "epochs" in keys]
    assert trained and plan.fits()
    assert cost.total(plan.costs().values()).seconds > 0.5 * plan.seconds


def test_less_time_lowers_the_trained_layer_down_to_the_embeddings():
    plans = (planned(workload(25_000, 290), seconds=seconds).members for seconds in range(1500, 350, -40))
    starts = [max(keys["layers"][0] for keys in members.values() if "layers" in keys) for members in plans]
    assert starts == sorted(starts, reverse=True) and {4, 2, 1, 0} <= set(starts)


@pytest.mark.parametrize("unit", ["row", "option", "token"])
def test_few_rows_are_never_trained_on_for_less_than_an_epoch(unit):
    for seconds in range(20, 120, 2):
        members = planned(workload(300, 400, unit), replace(CPU, flops=1e11), seconds).members
        assert all(keys.get("epochs", 1) >= 1 for keys in members.values())


def test_a_cpu_gets_one_layer_of_a_large_model_and_a_gpu_all_of_it():
    on_cpu, on_gpu = planned(workload()).members, planned(workload(), GPU).members
    assert on_cpu["roberta-large-16"]["layers"] == [16, 17]
    assert "layers" not in on_gpu["roberta-large"]
    assert all(keys["keep"] == "both" for keys in (on_cpu | on_gpu).values() if "backbone" in keys)


def test_many_pairs_get_depth_before_size_if_there_is_time():
    def most_layers(rows, seconds):
        members = planned(workload(rows, 12), seconds=seconds, family="pairs").members.values()
        return max((keys["layers"][1] - keys["layers"][0], keys["backbone"]) for keys in members if "layers" in keys)

    assert most_layers(30_000, 1500) == (4, "cross-encoder/nli-deberta-v3-base")
    assert most_layers(30_000, 300)[0] == 1
    assert most_layers(3000, 1500)[1].endswith("large")


def test_time_that_no_further_member_fits_goes_to_longer_training():
    plan = planned(workload(30_000, 10), replace(CPU, flops=1.6e11), family="pairs")
    assert 1 < plan.members["deberta-base-6to10"]["epochs"] < 2
    assert cost.total(plan.costs().values()).seconds > 0.75 * plan.seconds


def test_a_layer_cache_is_paid_for_once_and_finished_jobs_cost_nothing():
    net = EncoderSettings(model="encoder", backbone="FacebookAI/roberta-large", layers=(16, 17))
    both = cost.estimate({"a": net, "b": net}, workload(), CPU)
    assert both["b"].seconds < both["a"].seconds / 2 and both["b"].disk < both["a"].disk
    resumed = cost.estimate({"a": net, "b": net}, workload(), CPU, {"a": 0})
    assert (resumed["a"].seconds, resumed["a"].disk, resumed["b"]) == (0, 0, both["b"])


def test_a_member_with_a_text_of_its_own_pays_for_a_cache_of_its_own():
    net = EncoderSettings(model="encoder", backbone="FacebookAI/roberta-large", layers=(16, 17))
    both = cost.estimate({"a": net, "b": net.model_copy(update={"text": ["title"]})}, workload(), CPU)
    assert both["b"] == both["a"]


@pytest.mark.parametrize(("third", "read", "categories"), [("A47", ["text", "reply"], ["code"]), ("food", None, None)])
def test_a_pair_is_read_in_both_orders_and_codes_go_to_the_trees(project, third, read, categories):
    for name in ("train.csv", "dev.csv", "test.csv"):
        project.save(
            name, project.table(name).assign(code=third, text="what is this", reply="it is not what you think")
        )
    space = Workspace(project.toml, project.root)
    competition = space.competition.model_copy(update={"text": ["text", "code", "reply"]})
    plan = plan_members(competition, load_dataset(competition, space.folder), 7200, CPU, project.root)
    assert plan.members["deberta-large-19-swapped"]["text"] == ["reply", "text"]
    assert plan.members["deberta-large-19"].get("text") == read
    pytest.importorskip("lightgbm")
    assert plan.members["trees"].get("categorical") == categories


@pytest.mark.parametrize(
    ("in_train", "in_test", "test_rows", "seconds", "siblings", "backbone"),
    [
        (10, 8, 240, 7200, "text", "sentence-transformers/all-MiniLM-L6-v2"),
        (10, 8, 240, 45, "text", None),
        (10, 1, 20, 45, "text", None),  # A placeholder.
        (20, 5, 240, 7200, None, None),  # The trees would learn from more siblings than new rows have.
        (2, 2, 240, 7200, None, None),
    ],
)
def test_trees_compare_a_querys_many_candidates(project, in_train, in_test, test_rows, seconds, siblings, backbone):
    pytest.importorskip("lightgbm")
    for name, rows, size in (("train", 240, in_train), ("test", test_rows, in_test)):
        table = reviews(rows, prefix=name).rename(columns={"text": "reply"})
        project.save(f"{name}.csv", table.assign(text=[f"what is {name} {row // size}" for row in range(rows)]))
    head = HEAD.replace('text = "text"', 'text = ["text", "reply"]').replace('dev = "dev.csv"', "")
    project.configure(LINEAR, head.replace("count = 3", 'group = "text"'))
    space = Workspace(project.toml, project.root)
    trees = plan_members(space.competition, space.data, seconds, CPU, project.root).members["trees"]
    assert (trees.get("siblings"), trees.get("backbone")) == (siblings, backbone)


def test_unread_columns_and_a_shared_context_cost_nothing():
    assert workload(length=40).reading({"text": ["b"]}) == (20, 20)
    assert workload(length=40).reading({"text": ["{a} and {b}"], "max_length": 32}) == (32, 32)
    assert workload(length=40, unit="option").reading({}) == (4 * 40, 40)
    assert workload(length=40, unit="option").reading({"share_context": True}) == (20 + 4 * 20, 100)


@pytest.mark.parametrize(
    ("sentence", "family"),
    [
        ("this is the film that we all wanted to see for a long time", "english"),
        ("das ist der Film den wir alle schon seit langer Zeit sehen wollten", "multilingual"),
        ("これは私たちがずっと見たかった映画です", "multilingual"),
    ],
)
def test_the_language_chooses_the_backbones(project, sentence, family):
    for name in ("train.csv", "dev.csv", "test.csv"):
        project.save(name, project.table(name).assign(text=sentence))
    assert family_of(Workspace(project.toml, project.root).data) == family


def test_budgets_are_times():
    assert [parse_budget(budget) for budget in ("90s", "20m", "1h30m", "1.5 h")] == [90, 1200, 5400, 5400]
    with pytest.raises(InputError, match="20m"):
        parse_budget("20")


@pytest.mark.parametrize(("budget", "is_short"), [("1s", True), ("60s", True), ("2h", False)])
def test_a_plan_without_a_backbone_says_so(project, monkeypatch, budget, is_short):
    monkeypatch.setattr("outfold.workflows.starting.measure", lambda: replace(CPU, flops=1e8 if is_short else 1e12))
    project.configure(LINEAR)
    assert ("No backbone fits" in project.run("plan", "--budget", budget).err) == is_short


def test_plan_adds_a_profile_and_keeps_what_the_user_wrote(project, monkeypatch):
    monkeypatch.setattr("outfold.workflows.starting.measure", lambda: CPU)
    project.configure("# My own note.\n" + LINEAR)
    for profile in ("long", "again"):
        project.run("plan", "--budget", "2h", "--profile", profile)
    written = tomllib.loads(project.toml.read_text())
    assert "# My own note." in project.toml.read_text()
    assert written["members"]["tfidf"]["char_ngrams"] == 0
    assert written["profiles"]["quick"] == ["tfidf"]
    assert written["profiles"]["long"] == written["profiles"]["again"] == list(written["members"])
    assert "already has the profile" in project.refusal("plan", "--budget", "2h", "--profile", "long")


@pytest.mark.parametrize("seconds", [650, 900, 1800])
def test_spans_leave_out_the_small_encoders_top_layer(seconds):
    plan = planned(replace(workload(24_000, 25, "token"), kind="span"), replace(CPU, flops=1e11), seconds)
    trained = [keys for keys in plan.members.values() if "layers" in keys]
    assert trained and all("MiniLM" in keys["backbone"] and keys["layers"][1] < 6 for keys in trained)


def test_a_span_plan_ends_with_trees_on_all_other_members():
    pytest.importorskip("lightgbm")
    plan = planned(replace(workload(unit="token"), kind="span"))
    *others, last = plan.members
    assert plan.members[last] == {"model": "span_trees", "oofs": others}
    assert len(others) > 1 and plan.fits()


@pytest.mark.parametrize(
    ("slowness", "essential", "stacks", "admitted"),
    [
        (1, "", "", "abc"),
        (2, "", "", "ac"),
        (10, "", "", "a"),
        (10, "b", "", "ab"),
        (1.1, "", "", "ab"),
        (1.1, "", "c", "ac"),  # A stack's time is kept for it.
    ],
)
def test_a_budget_leaves_out_what_a_slow_machine_cannot_finish(slowness, essential, stacks, admitted):
    seconds, now, ran = {"a": 30, "b": 60, "c": 10}, [0], ""
    forecast = SimpleNamespace(known="abc", on_backbones="abc", essential=essential, stacks=stacks)
    forecast.costs = lambda names: {name: cost.Cost(seconds[name]) for name in names}
    budget = Budget(forecast, 100, lambda: now[0])
    for name, expected in seconds.items():
        if budget.admits(name):
            now[0], ran = now[0] + slowness * expected, ran + name
    assert ran == admitted


def test_a_run_that_is_out_of_time_submits_and_the_next_one_adds_the_rest(project, checkpoint):
    net = member("net", model="encoder", backbone=checkpoint(), layers=[2, 3], epochs=1)
    project.configure(LINEAR + net + member("late", like="net", lr=1e-3) + member("pupil", like="tfidf", distil="late"))
    assert "late is left out: it did not fit the budget" in project.run("run", "--budget", "0.01s").err
    assert list(project.summary()["left_out"]) == ["late", "pupil"]
    assert set(outfold.load(project.toml, workdir=project.root).members) == {"tfidf", "net"}
    project.run()
    assert not project.summary()["left_out"]


def test_a_stack_that_loses_a_member_to_the_budget_reads_the_others(project, checkpoint):
    pytest.importorskip("lightgbm")
    net = member("net", model="encoder", backbone=checkpoint(), layers=[2, 3], epochs=1)
    trees = member("trees", model="lightgbm", oofs=["tfidf", "net", "late"], rounds=10, leaf_rows=5)
    project.configure(LINEAR + net + member("late", like="net", lr=1e-3) + trees)
    project.run("run", "--budget", "0.01s")
    summary = project.summary()
    assert list(summary["left_out"]) == ["late", "trees"]
    assert summary["members"]["trees-partial"]["settings"]["oofs"] == ["tfidf", "net"]
    assert "trees-partial" in outfold.load(project.toml, workdir=project.root).members
    project.run("predict", project.root / "test.csv", "--output", project.root / "again.csv")
    submitted = next(project.root.glob("submissions/*-quick.csv"))
    pd.testing.assert_frame_equal(pd.read_csv(project.root / "again.csv"), pd.read_csv(submitted), atol=0.02)
    project.run()
    assert list(project.summary()["members"]) == ["tfidf", "net", "late", "trees"]


def test_a_budget_never_leaves_a_target_without_a_member(project, checkpoint):
    net = member("net", model="encoder", backbone=checkpoint(), layers=[2, 3], epochs=1, targets=["liked"])
    project.configure(net + member("rest", like="net", targets=["stars", "mood"]) + member("late", like="net", lr=1e-3))
    space = Workspace(project.toml, project.root)
    assert Forecast(Plan(space, space.select()), {}).essential == {"net", "rest"}


def test_a_forecast_counts_extra_and_pseudo_labelled_rows(project, checkpoint, monkeypatch):
    monkeypatch.setattr("outfold.runs.machine.measure", lambda int8: replace(CPU, flops=1e5))
    project.save("more.csv", reviews(540, 7, "m").assign(text=lambda table: table["id"] + " " + table["id"] + "x"))
    net = member("net", model="encoder", backbone=checkpoint(), layers=[1, 3], epochs=3)
    others = member("extra", like="net", extra_data=["more.csv"]) + member("student", like="net", pseudo_labels=["net"])
    project.configure(net + others)
    space = Workspace(project.toml, project.root)
    plan = Plan(space, space.select())
    forecast = Forecast(plan, {name: own.jobs for name, own in plan.members.items()})
    plain, extra, student = (forecast.costs([name])[name] for name in ("net", "extra", "student"))
    # A fold has 60 rows of its own, and there are 20 test rows.
    assert extra.seconds / plain.seconds == pytest.approx(10, rel=0.2)
    assert student.seconds / plain.seconds == pytest.approx(80 / 60, rel=0.1)
    assert extra.disk - extra.weights == pytest.approx((plain.disk - plain.weights) * (134 + 540) / 134)


def test_a_slow_start_does_not_count_towards_the_machines_speed():
    moments = [0.0]

    def work():
        moments.append(moments[-1] + (0.16 if moments[-1] < 0.9 else 0.08))

    assert steady_seconds(work, lambda: moments[-1]) == pytest.approx(0.08)


def test_faster_products_do_not_speed_up_the_work_between_them():
    net = {"net": EncoderSettings(model="encoder", backbone="FacebookAI/roberta-base")}
    slow, fast, fastest = (
        cost.estimate(net, workload(), replace(CPU, flops=flops))["net"].seconds for flops in (1e11, 4e11, 16e11)
    )
    assert 1 < fast / fastest < slow / fast < 4


def test_slow_cores_are_expected_to_be_slow_without_a_backbone_too():
    linear = {"tfidf": LinearSettings(model="linear")}
    slow, usual, fast = (
        cost.estimate(linear, workload(10**6), replace(CPU, flops=flops))["tfidf"].seconds
        for flops in (4e10, 16e10, 64e10)
    )
    assert (slow / usual, usual / fast) == pytest.approx((2, 1), rel=0.01)


def test_a_narrow_models_overhead_hardly_counts_beside_slow_products():
    def against_a_base_model(flops):
        backbones = ("cross-encoder/nli-deberta-v3-xsmall", "FacebookAI/roberta-base")
        nets = {name: EncoderSettings(model="encoder", backbone=name) for name in backbones}
        narrow, base = cost.estimate(nets, workload(), replace(CPU, flops=flops)).values()
        return narrow.seconds / base.seconds

    assert 0.25 < against_a_base_model(3e10) < 0.3  # A quarter of the products.
    assert against_a_base_model(4e11) > 0.5


@pytest.mark.parametrize(("measured", "gain"), [(0.8, 0.8), (1.0, 1.0), (3.0, 1.55)])
def test_a_cache_in_int8_is_only_as_fast_as_the_machine_makes_it(measured, gain):
    def caching(int8):
        net = EncoderSettings(model="encoder", backbone="FacebookAI/roberta-large", layers=(16, 17), int8=int8)
        first, second = cost.estimate({"a": net, "b": net}, workload(), replace(CPU, int8_gain=measured)).values()
        return first.seconds - second.seconds

    assert caching(False) / caching(True) == pytest.approx(gain)


def test_a_machine_that_slows_down_does_not_change_how_two_products_compare():
    now = [0.0]

    def taking(seconds):
        return lambda: now.append(now[-1] + seconds * (1 if now[-1] < 4 else 3))

    assert times_as_fast(taking(1), taking(2), lambda: now[-1]) == pytest.approx(2)
