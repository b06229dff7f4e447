"""The report's figures, as SVG images."""

import base64
import io
import warnings
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from outfold.ensemble.scorer import Scorer
from outfold.tasks import metrics
from outfold.tasks.binary import sweep
from outfold.tasks.heads import Softmax
from outfold.tasks.ragged import flat

_BLUE, _GREY, _RED = "#2563eb", "#94a3b8", "#dc2626"
_STYLE: Any = {
    "font.size": 9,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "outfold",
    "text.parse_math": False,  # A class may be called $5.
}
_POINTS = 200


def _row(count: int) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(10.4, 2.6))
    axes = figure.subplots(1, 4, gridspec_kw={"left": 0.06, "right": 0.99, "bottom": 0.19, "top": 0.88, "wspace": 0.35})
    for unused in axes[count:]:
        unused.remove()
    return figure, list(axes[:count])


def _image(figure: Figure) -> str:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, with its own fonts.
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _counts(axes: Any, classes: list[str], counts: np.ndarray) -> None:
    named = len(classes) <= 14
    axes.bar(range(len(counts)), counts, color=_BLUE, tick_label=[label[:8] for label in classes] if named else None)
    axes.tick_params("x", labelrotation=70 if named and sum(map(len, classes)) > 20 else 0)
    axes.set(title="Labels", ylabel="rows")


def _histogram(axes: Any, values: np.ndarray, title: str, label: str = "") -> None:
    axes.stairs(*np.histogram(values, 30), fill=True, color=_BLUE)
    axes.set(title=title, xlabel=label)


def _calibration(axes: Any, said: np.ndarray, happened: np.ndarray) -> None:
    bins = np.array_split(np.argsort(said), min(10, len(said)))
    axes.plot(*[[said.min(), said.max()]] * 2, color=_GREY, linestyle=":")
    axes.plot([said[rows].mean() for rows in bins], [happened[rows].mean() for rows in bins], "o-", color=_BLUE, ms=3)
    axes.set(title="Calibration", xlabel="predicted", ylabel="observed")


@matplotlib.rc_context(_STYLE)
def target_figure(scorer: Scorer, values: Any, threshold: float | None) -> str:
    """The labels and the blend's predictions, in the figures that suit the task's head."""
    known, values = scorer.take(scorer.labelled), values[scorer.labelled]
    task, wanted = known.task, known.perfect
    is_one_bit = task.head.gives_probabilities and not task.has_columns
    figure, axes = _row(2 if task.unit == "token" else 4 if is_one_bit else 3)
    if is_one_bit:
        _counts(axes[0], task.classes, np.bincount(wanted >= 0.5, minlength=2))
    elif task.unit != "token" and task.has_columns:
        _counts(axes[0], task.classes, wanted.sum(0))
    elif task.unit != "token":
        _histogram(axes[0], wanted, "Labels")
    if task.unit != "token" and isinstance(task.head, Softmax):
        right, said = wanted.argmax(1), values.argmax(1)
        _calibration(axes[1], values.max(1), said == right)
        axes[2].pcolormesh(metrics.confusion(right, said, task.width)(None)[:40, :40], cmap="Blues", vmin=0)
        axes[2].set(title="Confusion", xlabel="predicted class", ylabel="true class", xticks=[], yticks=[])
        axes[2].invert_yaxis()
    elif is_one_bit:
        _calibration(axes[1], values, wanted)
        _threshold_curves(axes[2:], task.metric, wanted, values, threshold)
    else:
        _calibration(axes[-2], flat(values).ravel(), flat(wanted).ravel())
        _histogram(axes[-1], task.errors(known.truth, values, known.table), "Residuals", "each row's error")
    return _image(figure)


def _threshold_curves(
    axes: list[Any], metric: str, truth: np.ndarray, values: np.ndarray, threshold: float | None
) -> None:
    thresholds, counts = sweep(truth, values)
    shown = np.linspace(0, len(thresholds) - 1, _POINTS).astype(int)
    axes[0].plot(*(counts[shown, :, 1] / counts[shown].sum(2).clip(1)).T, color=_BLUE)
    axes[0].set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")
    metric = metric if metric in metrics.OF_CONFUSION else "f1"
    axes[1].plot(thresholds[shown], metrics.OF_CONFUSION[metric](counts[shown]), color=_BLUE)
    if threshold is not None:
        axes[1].axvline(threshold, color=_RED, linewidth=1)
    axes[1].set(title="Threshold", xlabel="threshold", ylabel=metric)


@matplotlib.rc_context(_STYLE)
def length_figure(measures: dict[str, dict[str, np.ndarray]]) -> str:
    """`measures` is by title, then by file."""
    figure, axes = _row(len(measures))
    for own, (title, by_split) in zip(axes, measures.items(), strict=True):
        top = max(np.quantile(values, 0.995) for values in by_split.values())
        edges = np.arange(top + 2) - 0.5 if top < 40 and "Mean" not in title else np.linspace(0, top or 1, 21)
        for (split, values), colour in zip(by_split.items(), (_BLUE, _RED), strict=True):
            own.stairs(np.histogram(values, edges)[0] / len(values), edges, label=split, color=colour)
        own.set(title=title)
    axes[0].legend(frameon=False)
    return _image(figure)


@matplotlib.rc_context(_STYLE)
def loss_figure(curves: dict[str, list[np.ndarray]]) -> str:
    """For up to four members, a line for each job. A curve is (points, 2): steps and losses."""
    figure, axes = _row(len(curves))
    for own, (member, by_job) in zip(axes, curves.items(), strict=True):
        for curve in by_job:
            shown = curve[:: 1 + len(curve) // _POINTS]
            own.plot(*shown.T, color=_BLUE, alpha=0.6, linewidth=1, marker="." if len(shown) < 5 else "")
        own.set(title=member[:30], xlabel="step")
    axes[0].set(ylabel="training loss")
    return _image(figure)


@matplotlib.rc_context(_STYLE)
def leaderboard_figure(noted: pd.DataFrame) -> str:
    """Each row's `leaderboard` against its `cv`, marked with its index, for up to four values of `target`."""
    by_target = list(noted.groupby("target", sort=False))[:4]
    figure, axes = _row(len(by_target))
    for own, (target, rows) in zip(axes, by_target, strict=True):
        scores = rows[["cv", "leaderboard"]]
        own.plot(*[[scores.min(axis=None), scores.max(axis=None)]] * 2, color=_GREY, linestyle=":")
        own.plot(rows["cv"], rows["leaderboard"], "o", color=_BLUE, ms=4)
        for number, cv, leaderboard in scores.dropna().itertuples():
            own.annotate(str(number), (cv, leaderboard), xytext=(4, 3), textcoords="offset points")
        own.margins(0.12)
        own.locator_params(nbins=4)
        own.set(title=target, xlabel="cv", ylabel="leaderboard")
    return _image(figure)
