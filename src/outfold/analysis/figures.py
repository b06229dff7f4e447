"""The report's figures, as SVG images."""

import base64
import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from outfold.config.schema import Target
from outfold.ensemble.decisions import sweep
from outfold.tasks import metrics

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


def _distribution(axes: Any, target: Target, truth: np.ndarray) -> None:
    if target.kind == "regression" or len(target.classes) > 12:
        axes.stairs(*np.histogram(truth, 25), fill=True, color=_BLUE)
    else:
        counts = np.bincount(truth.astype(int), minlength=len(target.classes))
        axes.bar(range(len(counts)), counts, color=_BLUE, tick_label=[label[:8] for label in target.classes])
        axes.tick_params("x", labelrotation=40 if sum(map(len, target.classes)) > 20 else 0)
    axes.set(title="Labels", ylabel="rows")


def _calibration(axes: Any, said: np.ndarray, happened: np.ndarray) -> None:
    bins = np.array_split(np.argsort(said), min(10, len(said)))
    axes.plot(*[[said.min(), said.max()]] * 2, color=_GREY, linestyle=":")
    axes.plot([said[rows].mean() for rows in bins], [happened[rows].mean() for rows in bins], "o-", color=_BLUE, ms=3)
    axes.set(title="Calibration", xlabel="predicted", ylabel="observed")


@matplotlib.rc_context(_STYLE)
def target_figure(target: Target, truth: np.ndarray, values: np.ndarray, threshold: float | None) -> str:
    known = ~np.isnan(truth)
    truth, values = truth[known], values[known]
    figure, axes = _row(4 if target.kind == "binary" else 3)
    _distribution(axes[0], target, truth)
    if target.has_columns:
        _calibration(axes[1], values.max(1), values.argmax(1) == truth)
        axes[2].pcolormesh(metrics.confusion(truth, values.argmax(1), values.shape[1])[:40, :40], cmap="Blues", vmin=0)
        axes[2].set(title="Confusion", xlabel="predicted class", ylabel="true class", xticks=[], yticks=[])
        axes[2].invert_yaxis()
        return _image(figure)
    _calibration(axes[1], values, truth)
    if target.kind == "regression":
        axes[2].stairs(*np.histogram(values - truth, 40), fill=True, color=_BLUE)
        axes[2].set(title="Residuals", xlabel="predicted minus label")
        return _image(figure)
    thresholds, counts = sweep(truth, values)
    shown = np.linspace(0, len(thresholds) - 1, _POINTS).astype(int)
    axes[2].plot(*(counts[shown, :, 1] / counts[shown].sum(2).clip(1)).T, color=_BLUE)
    axes[2].set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")
    metric = target.metric if metrics.wants_labels(target) else "f1"
    of_counts = metrics.METRICS[metric].of_counts
    assert of_counts
    axes[3].plot(thresholds[shown], of_counts(counts[shown]), color=_BLUE)
    if threshold is not None:
        axes[3].axvline(threshold, color=_RED, linewidth=1)
    axes[3].set(title="Threshold", xlabel="threshold", ylabel=metric)
    return _image(figure)


@matplotlib.rc_context(_STYLE)
def length_figure(measures: dict[str, dict[str, np.ndarray]]) -> str:
    """`measures` is by title, then by file."""
    figure, axes = _row(len(measures))
    for its, (title, by_split) in zip(axes, measures.items(), strict=True):
        top = max(np.quantile(values, 0.995) for values in by_split.values())
        edges = np.arange(top + 2) - 0.5 if top < 40 and "Mean" not in title else np.linspace(0, top or 1, 21)
        for (split, values), colour in zip(by_split.items(), (_BLUE, _RED), strict=True):
            its.stairs(np.histogram(values, edges)[0] / len(values), edges, label=split, color=colour)
        its.set(title=title)
    axes[0].legend(frameon=False)
    return _image(figure)
