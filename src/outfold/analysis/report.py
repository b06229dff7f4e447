"""One self-contained HTML page for a submission."""

import re
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from outfold.analysis import figures
from outfold.analysis.study import Study
from outfold.data.dataset import Rows
from outfold.ensemble.rule import Rule
from outfold.errors import InputError
from outfold.files import read_json, write
from outfold.runs import log
from outfold.runs.blend import Blend

_SAMPLED = 20_000  # Texts for the length figures.
_QUESTION_TYPES = "outfold.papers.kkt.dream:question_types"
_DETAILED = 12  # Targets that get a section of their own.
_MARK = re.compile(r"[^\w\s]")


def write_report(blend: Blend) -> Path:
    space, study = blend.space, Study(blend)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("outfold.analysis", "."), autoescape=True)
    environment.filters["number"] = _number
    measures = {split: _measures(space.data.splits[split]) for split in ("train", "test")}
    noted, losses = _leaderboard_scores(blend), _losses(blend)
    page = environment.get_template("report.html").render(
        name=space.name,
        profile=blend.selection.name,
        sizes={split: len(rows) for split, rows in space.data.splits.items()},
        folds=space.competition.folds.count if blend.cross_fitted else None,
        left_out=blend.left_out,
        overall=blend.overall,
        summaries={name: blend.summary(name) for name in blend.targets},
        targets={name: _target(blend, study, name) for name in list(blend.targets)[:_DETAILED]},
        noted=noted,
        leaderboard=figures.leaderboard_figure(noted) if len(noted) else None,
        losses=[figures.loss_figure(dict(losses[first : first + 4])) for first in range(0, len(losses), 4)],
        lengths=figures.length_figure(
            {title: {split: own[title] for split, own in measures.items()} for title in measures["train"]}
        ),
    )
    path = space.submission(blend.selection, ".html")
    write(path, page.encode())
    return path


def _number(value: Any) -> Any:
    if value is None or value != value:
        return ""
    return f"{value:.4f}" if isinstance(value, float) else value


def _leaderboard_scores(blend: Blend) -> pd.DataFrame:
    """What `outfold lb` noted, for all profiles. A score that was noted again is a correction."""
    latest = {(own["submission"], own["target"]): own for own in log.read(blend.space) if own["kind"] == "lb"}
    rows = [
        (
            own["time"][:16].replace("T", " "),
            own["name"],
            own["target"],
            own["scores"][own["target"]],
            own["leaderboard"],
        )
        for own in latest.values()
    ]
    columns = ["noted (UTC)", "profile", "target", "cv", "leaderboard"]
    return pd.DataFrame(rows, range(1, len(rows) + 1), columns).astype({"cv": float})


def _losses(blend: Blend) -> list[tuple[str, list[np.ndarray]]]:
    """The members that noted their training loss, each with the curve of every job that is on this machine."""
    found = []
    for name, stored in blend.members.items():
        curves = [_curve(blend.space.models / job / "job.json") for job in stored.record.get("jobs", ())]
        if curves := [curve for curve in curves if len(curve)]:
            found.append((name, curves))
    return found


def _curve(path: Path) -> np.ndarray:
    """(points, 2): steps and losses. A user's class may note plain numbers, or something that cannot be drawn."""
    with suppress(OSError, InputError, KeyError, TypeError, ValueError):
        points = np.array(read_json(path)["losses"], float)
        points = np.column_stack([np.arange(1, len(points) + 1), points]) if points.ndim == 1 else points
        if points.shape[1:] == (2,):
            return points
    return np.empty((0, 2))


def _measures(rows: Rows) -> dict[str, np.ndarray]:
    texts = [str(text) for text in rows.texts[:: 1 + len(rows) // _SAMPLED]]
    split = [text.split() for text in texts]
    return {
        "Words": np.array([len(words) for words in split]),
        "Distinct words": np.array([len(set(words)) for words in split]),
        "Mean word length": np.array([sum(map(len, words)) / max(len(words), 1) for words in split]),
        "Punctuation marks": np.array([len(_MARK.findall(text)) for text in texts]),
    }


def _target(blend: Blend, study: Study, name: str) -> dict[str, Any]:
    summary, target = blend.summary(name), blend.targets[name]
    published = blend.space.competition.published
    slices = {"By fold": study.scores_by(pd.Series(blend.folds, blend.rows.ids), name)} if blend.cross_fitted else {}
    if target.unit == "option":
        turns = pd.Series([len(text.turns) for text in blend.rows.texts], blend.rows.ids)
        lengths = pd.cut(turns, [0, 2, 6, 12, np.inf], labels=["1 or 2", "3 to 6", "7 to 12", "13 or more"])
        slices["By dialogue length, in turns"] = study.scores_by(lengths, name)
        if (by_type := _by_question_type(blend, name)) is not None:
            slices["By question type, on dev"] = by_type
    return summary | {
        "better": "higher" if target.scorer().sign > 0 else "lower",
        "published": {source: scores[name] for source, scores in published.items() if name in scores},
        "loss": study.without_each(name)["loss"],
        "figure": figures.target_figure(blend.scorer(name), study.values(name), summary["threshold"]),
        "slices": slices,
        "correlations": study.correlations(name),
        "worst": study.worst(name, 10),
    }


def _by_question_type(blend: Blend, name: str) -> pd.DataFrame | None:
    dev, predictions, rule = blend.space.data.splits.get("dev"), blend.part("dev"), Rule.of(blend.summary(name))
    if dev is None or not all(predictions[member] for member in rule.members()):
        return None
    types = resolve_name(_QUESTION_TYPES)(blend.space.folder)
    types = types[types["id"].isin(dev.ids)]
    first_answers = rule.answers(blend.targets[name], predictions, dev.inputs).reshape(len(dev), -1)[:, 0]
    right = first_answers == dev.labels[name]
    by_type = types.assign(right=right[dev.ids.get_indexer(types["id"])]).groupby("type")["right"]
    return by_type.agg(rows="size", blend="mean") if len(types) else None
