"""From a competition's tables to the tables of its TOML file."""

from typing import Any

import numpy as np

from outfold.errors import InputError
from outfold.init.case import Case
from outfold.init.columns import is_named_like_folds
from outfold.init.inputs import by_length, choose_group, choose_texts, without_markup
from outfold.init.kinds import Target, check_metric, find_targets, suits
from outfold.init.roles import find_ids, find_label_columns, find_options, is_withheld
from outfold.tasks import KINDS

_FOLDS = 5
# Leaderboards use one word for two metrics.
_OUR_NAMES: dict[tuple[str | None, str], str] = {("auc", "multilabel"): "mean_auc", ("jaccard", "span"): "word_jaccard"}


def infer(case: Case) -> dict[str, Any]:
    """The keys `id`, `text`, `files.ids`, `folds` and `targets`. The reasons are added to `case`."""
    check_metric(case.metric)
    ids = find_ids(case)
    labels, reason = find_label_columns(case, ids)
    case.decide("labels", _listed(labels), reason)
    others = [column for column in case.train if column not in (*ids.values(), *labels)]
    inputs = [column for column in others if not is_withheld(case, column)]
    inputs = [column for column in inputs if case.dev is None or column in case.dev]
    case.left_out |= {column: _why_unusable(case, column) for column in others if column not in inputs}
    inputs = without_markup(case, inputs)
    options = find_options(case, inputs)
    if not (longest := by_length(case, [column for column in inputs if column not in options])):
        raise InputError(f"{case.both} share no column of text. Check that they belong together.")

    targets = find_targets(case, labels, options, longest)
    tables = {target.name: _target_table(case, target, targets) for target in targets}
    first, signal = targets[0], np.hstack([_standard(target.signal) for target in targets])
    inputs = [column for column in inputs if column not in first.keys.get("options", ())]
    main = first.text or longest[0]
    if first.kind == "tags":
        case.left_out |= {column: "tags are read from the words alone" for column in inputs if column != main}
        inputs = [main]
    texts = choose_texts(case, main, inputs, signal)
    if first.text:
        texts.sort(key=lambda column: column != main)
    elif first.kind == "choice":  # Its question comes last, after any context.
        texts.sort(key=lambda column: column.lower() in ("question", "prompt", "query"))

    folds: dict[str, Any] = {"count": _FOLDS}
    if group := choose_group(case, main, texts, [column for column in others if column not in options], signal):
        folds = {"count": min(_FOLDS, case.train[group].nunique()), "group": group}
        case.left_out.pop(group, None)
    named = {"id": ids["test"]} if ids["test"] else {}
    differing = {split: column for split, column in ids.items() if column != ids["test"] or not column}
    files = {"ids": differing} if differing else {}
    return named | {"text": texts if texts[1:] else texts[0], "files": files, "folds": folds, "targets": tables}


def _why_unusable(case: Case, column: str) -> str:
    if is_named_like_folds(column):
        return f'it looks like folds; to use them, set column = "{column}" under [folds]'
    if not is_withheld(case, column):
        return "the dev file lacks it"
    return "the test file has nothing in it" if column in case.test else "the test file lacks it"


def _target_table(case: Case, target: Target, targets: list[Target]) -> dict[str, Any]:
    metric = _OUR_NAMES.get((case.metric, target.kind), case.metric)
    choices = ", ".join(KINDS[target.kind].metrics)
    if metric and (":" in metric or suits(target.kind, metric)):
        reason = "you named it"
    elif metric and not any(suits(other.kind, metric) for other in targets):
        raise InputError(
            f"--metric {metric} cannot score {_listed(target.columns)} in {case.train.attrs['path']}, a {target.kind} "
            f"target ({target.reason}). Choose from: {choices}; or name other labels with --target."
        )
    else:
        unused = f"{metric} does not suit this target" if metric else "the files do not name it"
        metric, reason = target.usual_metric, f"ASSUMED, as {unused}. --metric takes {choices}"
    # Many like targets get one line.
    if target is next(other for other in targets if (other.kind, other.keys.get("missing")) == _rule(target)):
        names = _listed([other.name for other in targets if (other.kind, other.keys.get("missing")) == _rule(target)])
        case.decide("kind", f"{names}: {target.kind}", target.reason)
        case.decide("metric", metric, reason)
        case.decide("no label", *_missing_rule(target))
    return {"kind": target.kind, "metric": metric, **target.keys}


def _rule(target: Target) -> tuple[str, Any]:
    return target.kind, target.keys.get("missing")


def _missing_rule(target: Target) -> tuple[str, str]:
    effect = "such rows are neither learned nor scored; the target's `missing` sets the list"
    if "missing" in target.keys:
        return f"empty, {', '.join(target.keys['missing'])}", f"it fills the test file's labels; {effect}"
    if target.kind == "multilabel" and "columns" not in target.keys:
        return "NA, NaN, null", f"an empty cell is a row with none of the labels; {effect}"
    if target.kind in ("span", "tags"):
        return "empty", effect
    return "empty, NA, N/A, NaN, null", effect


def _standard(signal: np.ndarray) -> np.ndarray:
    """So that each target counts the same, whatever its scale."""
    return signal / (np.nanstd(signal) or 1)


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{', '.join(names[:3])} and {len(names) - 3} more"
