"""A blend's scores, as tables in the terminal."""

from typing import Any

from outfold import console
from outfold.runs.blend import Blend

_MOST_TABLES = 4  # More targets than this get one summary.
_MOST_LINES = 30
_METHODS = {"stacker": "stacker", "quantiles": "ranks", "power": "product"}  # By the key of a rule that uses it.


def show_scores(blend: Blend, test: dict[str, float]) -> None:
    """`test` has each target's score on the test labels, where the user has them."""
    summaries = {name: blend.summary(name) for name in blend.targets}
    if len(summaries) <= _MOST_TABLES:
        for name, summary in summaries.items():
            _show_members(name, summary, test.get(name))
    elif len(summaries) <= _MOST_LINES or not blend.overall:
        rows = [
            (name, own["metric"], _number(own["cv"]), _span(own), _number(own["dev"]), _number(own["baseline"]))
            for name, own in summaries.items()
        ]
        console.table("The blend", ("target", "metric", "cross-fitted", "95% interval", "dev", "best constant"), rows)
    if blend.overall:
        mean = sum(test.values()) / len(test) if test else None
        _show_members(f"overall, of {len(summaries)} targets", blend.overall, mean)


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _span(summary: dict[str, Any]) -> str:
    return " to ".join(map(_number, summary["interval"] or ()))


def _show_members(name: str, summary: dict[str, Any], test: float | None) -> None:
    also = [key for key in ("dev", "accuracy", "precision", "recall", "auc") if summary.get(key) is not None]
    weights = {member: f"{weight:.2f}" for member, weight in summary.get("weights", {}).items()}
    rows: list[tuple[str, ...]] = [
        (member, _number(scores["cv"]), "", weights.get(member, ""), *(_number(scores[key]) for key in also))
        for member, scores in summary["members"].items()
    ]
    method = next((f"blend ({name})" for key, name in _METHODS.items() if summary.get(key)), "blend")
    rows.append((method, _number(summary["cv"]), _span(summary), "", *(_number(summary[key]) for key in also)))
    rows.append(("best constant", _number(summary["baseline"])))
    title = f"{name}: {summary['metric']}"
    title += f", threshold {summary['threshold']:.3f}" if summary.get("threshold") is not None else ""
    title += f", test {test:.4f}" if test is not None else ""
    console.table(title, ("", "cross-fitted", "95% interval", "weight", *also), rows)
