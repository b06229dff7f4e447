"""Choosing the members that fit a time budget on this data and machine."""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from outfold.config import Competition, Member, settings_class
from outfold.config.models import FOR_UNIT
from outfold.data.dataset import Dataset
from outfold.data.text import words
from outfold.errors import InputError
from outfold.init import recipes
from outfold.runs import cost
from outfold.training.machine import Machine

Members = dict[str, dict[str, Any]]  # As the TOML file has them.
_PLANNED_SHARE = 0.9  # Of the budget. The rest is for the error of the estimate.
_MOST_CPU_MEMORY = 10e9  # Bytes. Python and the tables come on top.
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}
_ENGLISH = re.compile(r"the|and|of|to|is|you|that|it|for|with|was|this|are|have|not|be|my|what|at|i")


def parse_budget(budget: str) -> float:
    """The seconds in a time such as 90s, 20m, 2h or 1h30m."""
    part = r"(\d+(?:\.\d+)?)\s*(min|[smh])\s*"
    seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, budget.lower()))
    if not re.fullmatch(f"({part})+", budget.lower()) or not seconds:
        raise InputError(f"The budget '{budget}' is not a time. Write it like 90s, 20m or 2h.")
    return seconds


@dataclass(frozen=True)
class Planner:
    work: cost.Workload
    machine: Machine
    seconds: float
    disk: float
    family: str  # A key of `recipes.BACKBONES`.
    members: Members
    pair: Sequence[str]  # The two longest text columns, in the competition's order.

    def costs(self) -> dict[str, cost.Cost]:
        settings = {name: self.settings(keys) for name, keys in self.members.items()}
        return cost.estimate(settings, self.work, self.machine)

    def fits(self) -> bool:
        needed = cost.total(self.costs().values())
        memory = self.machine.memory if self.machine.is_gpu else min(self.machine.memory, _MOST_CPU_MEMORY)
        return (
            needed.seconds <= _PLANNED_SHARE * self.seconds - cost.other_seconds(self.work)
            and needed.disk <= self.disk
            and needed.memory <= memory
        )

    @property
    def _sort(self) -> str:
        """The key of the recipes for this competition."""
        if self.work.kind == "span":
            return "span"
        return "pair" if self.work.unit == "row" and self.family == "pairs" else self.work.unit

    def filled(self) -> "Planner":
        """With the members that fit, once time is set aside for any that stack on them."""
        can_stack = find_spec("lightgbm") and self.work.outputs <= recipes.MOST_TREE_OUTPUTS
        stacks = recipes.STACKS.get(self._sort, {}) if can_stack else {}

        def stacked(plan: Planner) -> Planner:
            on_top = {name: keys | {"oofs": list(plan.members)} for name, keys in stacks.items()}
            return replace(self, members=plan.members | on_top)

        if not stacked(self).fits():
            return self._with_backbones()
        aside = sum(own.seconds for name, own in stacked(self).costs().items() if name in stacks)
        return stacked(replace(self, seconds=self.seconds - aside / _PLANNED_SHARE)._with_backbones())

    def _with_backbones(self) -> "Planner":
        """With the strongest backbone whose first step fits, then every further step that does, then more seeds."""
        cpu_steps = recipes.CPU_STEPS[self._sort]
        lengths = [length for length in recipes.MAX_LENGTHS if length >= np.quantile(self.work.lengths, 0.98)]
        longest = lengths[0] if lengths else recipes.MAX_LENGTHS[-1]
        # Cutting long texts to a half costs less than a much smaller backbone does.
        shorter = [length for length in recipes.MAX_LENGTHS[::-1] if max(128, longest // 2) <= length < longest]
        attempts = [
            (steps, backbone, length)
            for backbone in recipes.BACKBONES[self.family]
            for steps in ([recipes.GPU_STEPS, cpu_steps] if self.machine.is_gpu else [cpu_steps])
            for length in (longest, *shorter)
        ]
        if self._sort == "pair" and self.work.train_rows >= recipes.MANY_PAIRS and not self.machine.is_gpu:
            attempts.insert(0, (recipes.MANY_PAIRS_STEPS, recipes.FOR_MANY_PAIRS, longest))
        for steps, backbone, length in attempts:
            if plan := self._with(steps[0], [backbone], length):
                break
        else:
            return self
        for step in steps[1:]:
            second = recipes.BACKBONES.get(recipes.SECOND_OPINION.get(self.family, ""), [])[:2]
            cached = [own for own in second if own in plan._backbones()]
            second = cached if cached or step.model == "frozen" else second  # An SVR alone is not worth a new cache.
            plan = plan._with(step, second if step.second else [backbone], length) or plan
        if self.machine.is_gpu and find_spec("peft") and self.work.unit in settings_class("decoder").units:
            plan = plan._with(recipes.DECODER_STEP, recipes.DECODERS, length) or plan
        return plan._with_more_seeds()

    def _with(self, step: recipes.Step, backbones: list[str], max_length: int) -> "Planner | None":
        for backbone in backbones:
            for variant in step.variants:
                name, keys = self._member(step, backbone, variant, max_length)
                plan = self._adding(name, keys)
                if name not in self.members and plan.fits():
                    return plan
        return None

    def _member(
        self, step: recipes.Step, backbone: str, variant: Mapping[str, Any], max_length: int
    ) -> tuple[str, dict[str, Any]]:
        depth, settings = cost.shape_of(backbone).layers, dict(variant)
        if self.work.train_rows < recipes.FEW_ROWS and settings.pop("adversarial", None):
            settings |= recipes.ON_FEW_ROWS
        name, first = _short_name(backbone), round(settings.pop("start", step.start) * depth)
        keys: dict[str, Any] = {"model": step.model, "backbone": backbone, "max_length": max_length}
        if step.model == "frozen":
            name, keys["layer"] = f"{name}-svr{first}", first
        elif count := settings.pop("count", None):
            first = max(0, min(first, depth - count))
            keys["layers"] = [first, min(first + count, depth)]
            name = f"{name}-{first}" + (f"to{keys['layers'][1]}" if count > 1 else "")
        if step.swapped:
            name, keys["text"] = f"{name}-swapped", list(reversed(self.pair))
        if first and not self.machine.is_gpu:
            keys |= recipes.CACHED_ON_A_CPU
        if self.work.unit == "row":  # Windows cover all tokens, and a choice keeps what bears on its question.
            keys["keep"] = "both"
        return name, keys | settings

    def _adding(self, name: str, keys: dict[str, Any]) -> "Planner":
        """Members on one backbone run from low layers to high, so that each cache goes on from the last."""
        members, backbones = self.members | {name: keys}, [*self._backbones(), keys.get("backbone")]

        def place(name: str) -> tuple[int, bool, int]:
            own = members[name]
            return backbones.index(own.get("backbone")), "text" in own, own.get("layer") or own.get("layers", [0])[0]

        return replace(self, members={name: members[name] for name in sorted(members, key=place)})

    def _backbones(self) -> list[str | None]:
        return [keys.get("backbone") for keys in self.members.values()]

    def _with_more_seeds(self) -> "Planner":
        plan = self
        for count in range(2, recipes.MOST_SEEDS + 1):
            for name, keys in self.members.items():
                if "epochs" in keys and (more := plan._adding(name, keys | {"seeds": list(range(count))})).fits():
                    plan = more
        return plan

    def settings(self, keys: Mapping[str, Any]) -> Member:
        values = {**keys, **FOR_UNIT.get((keys["model"], self.work.unit), {})}
        return settings_class(values["model"])(**values)


def first_member(unit: str) -> Members:
    """The cheap linear member that every plan starts with."""
    return {"tfidf": {"model": "choice_linear" if unit == "option" else "linear"}}


def plan_members(competition: Competition, data: Dataset, seconds: float, machine: Machine, workdir: Path) -> Planner:
    existing = next(folder for folder in (workdir.absolute(), *workdir.absolute().parents) if folder.exists())
    disk = 0.8 * shutil.disk_usage(existing).free
    work = cost.workload_of(competition, data)
    pair = _longest_two(competition.text, data)
    return Planner(work, machine, seconds, disk, family_of(data), first_member(work.unit), pair).filled()


def _longest_two(columns: Sequence[str], data: Dataset) -> list[str]:
    texts = data.train.texts[:: 1 + len(data.train) // 500]
    lengths = np.sum([[len(part) for part in text.parts] for text in texts], axis=0)
    return [columns[place] for place in sorted(np.argsort(-lengths, kind="stable")[:2])]


def family_of(data: Dataset) -> str:
    """The sort of backbone that the texts call for."""
    texts = [text for rows in data.splits.values() for text in rows.texts[:: 1 + len(rows) // 500]]
    if not _is_english([str(text)[:1000] for text in texts]):
        return "multilingual"
    unit = next(iter(data.targets.values())).unit
    # A second column of a few categories does not make a pair.
    is_pair = np.mean([sum(len(part.split()) for part in text.parts[1:]) for text in texts]) >= 1.5
    return "pairs" if unit == "option" or (unit == "row" and is_pair) else "english"


def _is_english(texts: list[str]) -> bool:
    """Sentences tell by their commonest words. Phrases have few of those, and tell by their letters."""
    split = [words(text) for text in texts]
    sentences = [own for own in split if len(own) >= 12]
    foreign_letters = np.mean([sum(not word.isascii() for word in own) > 0.2 * len(own) for own in split])
    if len(sentences) < 0.1 * len(texts):
        return bool(foreign_letters < 0.1)
    plain = np.mean([len(set(filter(_ENGLISH.fullmatch, own))) >= 1 + len(own) // 30 for own in sentences])
    return bool(foreign_letters < 0.1 and plain > 0.75)


def _short_name(backbone: str) -> str:
    return re.sub(r"^(nli|all|paraphrase)-|-(v\d|l\d+|instruct)", "", backbone.rpartition("/")[2].lower())
