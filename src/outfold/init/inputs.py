"""Which columns the models read, and which one groups the rows."""

from itertools import permutations

import numpy as np
import pandas as pd

from outfold.data.text import words
from outfold.init import evidence
from outfold.init.case import Case
from outfold.init.columns import as_numbers, is_blank, is_named_like_an_id, is_named_like_folds, some_of
from outfold.init.recipes import FEWEST_SIBLINGS
from outfold.init.roles import is_withheld
from outfold.init.traits import usual_group_size

_MOST_TRIED = 10  # Columns, for each of the two questions.
_SURE = 2.5  # Standard errors.
_USEFUL = 0.003  # Of the labels' variance.
_TELLING_FALL = 0.02  # The same.
_FEWEST_GROUPS = 3
_PHRASE_WORDS = 4


def by_length(case: Case, columns: list[str]) -> list[str]:
    """The columns of text, the one with the most to read first."""
    looks = {column: case.looks[column] for column in columns}
    texts = [column for column in columns if looks[column].is_text]
    # Names, queries and the like are single words.
    texts = texts or [column for column in columns if looks[column].words > 0.5 and looks[column].variety > 0.1]
    return sorted(texts, key=lambda column: -looks[column].words * looks[column].filled * looks[column].variety)


def choose_texts(case: Case, main: str, columns: list[str], signal: np.ndarray) -> list[str]:
    """The main text, any other sentences, and then the short columns that help the quick model.

    Examples that come with a row are about other texts, so they too must help.
    """
    texts, doubtful = [], []
    for column in columns:
        look = case.looks[column]
        is_title = look.words >= 2.5 and look.variety > 0.3
        is_peer = look.is_text and look.filled > 0.95 and (is_title or look.words > case.looks[main].words / 2)
        if column == main:
            texts.append(column)
            case.decide("text", column, f"the main text, of {look.words:.0f} words a row")
        elif case.train[column].nunique() < 2:
            case.left_out[column] = "it has one value"
        elif look.numeric > 0.9 or is_named_like_an_id(column):
            case.left_out[column] = "it holds numbers or ids, not text"
        elif (look.is_prose or (is_peer and look.variety > 0.01)) and "example" not in column.lower():
            texts.append(column)
            case.decide("text", column, f"another text, of {look.words:.0f} words a row")
        else:
            doubtful.append(column)
    case.left_out |= dict.fromkeys(doubtful[_MOST_TRIED:], "it was not tried")
    if not doubtful:
        return texts
    rows = evidence.some_rows(len(signal))
    trial = evidence.Trial(case.train.iloc[rows], signal[rows])
    are_phrases = all(case.looks[column].words < _PHRASE_WORDS for column in texts)
    for column in doubtful[:_MOST_TRIED]:
        gain = trial.gain_from(column, _main_first(main, texts))
        alone = evidence.gain_of_categories(case.train[column], signal)
        # A linear model misses how a category changes what a text means, and a category costs only a few tokens.
        is_category = case.looks[column].filled > 0.9 and case.looks[column].variety < 0.2
        if _helps(gain):
            reason = f"a quick linear model gains {gain} with it"
        elif is_category and _helps(alone):
            reason = f"its values alone predict the labels ({alone})"
        elif is_category and are_phrases:
            reason = f"short phrases need a context, though a quick linear model gains nothing sure ({gain})"
        else:
            case.left_out[column] = f"a quick linear model gains nothing sure from it ({gain})"
            continue
        texts.append(column)
        case.decide("text", column, reason)
    return texts


def without_markup(case: Case, columns: list[str]) -> list[str]:
    """Less the columns that only repeat another with marks added, such as a sentence's parse."""
    prose = [column for column in columns if case.looks[column].is_prose]
    rows = some_of(case.train).iloc[::20]
    cut = {column: [words(cell) for cell in rows[column]] for column in prose}
    for marked, plain in permutations(prose, 2):
        is_longer = 1.2 < rows[marked].str.len().sum() / max(rows[plain].str.len().sum(), 1) < 5
        has_brackets = rows[marked].str.match(r"[(<\[]").all() and not rows[plain].str.match(r"[(<\[]").all()
        covered = [
            len(set(own) - set(other)) <= len(own) / 5 for own, other in zip(cut[plain], cut[marked], strict=True)
        ]
        if is_longer and has_brackets and np.mean(covered) > 0.9:
            case.left_out[marked] = "it repeats another column, with marks added"
    return [column for column in columns if column not in case.left_out]


def _helps(gain: evidence.Gain) -> bool:
    return gain.share > _USEFUL and gain.sureness > _SURE


def _main_first(main: str, texts: list[str]) -> list[str]:
    return [main, *(column for column in texts if column != main)]


def is_placeholder(case: Case, texts: list[str]) -> bool:
    """Whether the test file's rows are copies of training rows, as in a competition whose real test is hidden."""
    shown, hashes = (pd.util.hash_pandas_object(table[texts], index=False) for table in (case.test, case.train))
    copied = shown.isin(hashes).mean()
    if is_copy := copied > 0.8 > hashes.duplicated(keep=False).mean():
        case.decide(
            "test file", "a placeholder", f"{copied:.0%} of its rows are in train, so it says nothing of groups"
        )
    return bool(is_copy)


def choose_group(case: Case, main: str, texts: list[str], columns: list[str], signal: np.ndarray) -> str | None:
    """The column whose values the leaderboard's rows do not share with train, or which would flatter the score."""
    test_tells = not is_placeholder(case, texts)
    found: list[tuple[float, str, str]] = []  # How strong the case is, the column and the reason.
    candidates = [column for column in columns if [column] != texts and _repeats(case.train[column])]
    for column in candidates[:_MOST_TRIED]:
        cells = case.train[column]
        count = cells[~is_blank(cells)].nunique()
        if test_tells and not is_withheld(case, column):
            asked = case.test[column][~is_blank(case.test[column])]
            seen = asked.isin(cells.unique()).mean()
            if seen < 0.25 * cells.duplicated(keep=False).mean():  # A random split would share that many.
                # The coarsest such column holds the finer ones together too.
                found.append((2 + 1 / count, column, f"it repeats in train, and {1 - seen:.0%} of test's are new"))
        elif count >= 10 and cells[~is_blank(cells)].value_counts(normalize=True).iloc[0] < 0.2:
            fall = _fall(case, _main_first(main, texts), column, signal)
            if fall.share > _TELLING_FALL and fall.sureness > _SURE:
                found.append((fall.share, column, f"a quick linear model scores {fall} when its groups are split"))
            elif column in texts and not test_tells:
                # Models can learn such a text by heart. Where they do not, grouping by it costs nothing.
                found.append((_TELLING_FALL / count, column, "this text repeats, and the real test may have others"))
            elif is_named_like_an_id(column) or "group" in column.lower():
                found.append((0, column, "it is named like a group, and repeats"))
    if not found:
        tried = ", ".join(candidates[:_MOST_TRIED])
        reason = f"nothing shows that test holds out {tried}" if tried else "no column ties rows together"
        case.decide("group", "none", reason)
        return None
    _, column, reason = max(
        found, key=lambda entry: (entry[0], _has_siblings(case, entry[1], texts), entry[1] not in texts)
    )
    case.decide("group", column, reason)
    return column


def _has_siblings(case: Case, column: str, texts: list[str]) -> bool:
    """A query makes the same groups as its id does, but only the text lets trees compare its rows."""
    return column in texts and len(texts) > 1 and usual_group_size(case.train[column]) >= FEWEST_SIBLINGS


def _repeats(cells: pd.Series) -> bool:
    """Whether many rows share a value with another, and the values are names, not measurements or folds."""
    filled = cells[~is_blank(cells)]
    if is_named_like_folds(str(cells.name)) or filled.nunique() < _FEWEST_GROUPS:
        return False
    return filled.duplicated(keep=False).sum() > 0.3 * len(cells) and not (as_numbers(some_of(filled)) % 1 > 0).any()


def _fall(case: Case, texts: list[str], column: str, signal: np.ndarray) -> evidence.Gain:
    cells = case.train[column]
    groups = pd.factorize(np.where(is_blank(cells), cells.index.astype(str) + "\0", cells))[0]
    rows = evidence.some_rows(len(groups), groups)
    trial = evidence.Trial(case.train.iloc[rows], signal[rows])
    return trial.gain(trial.predictions(texts), trial.predictions(texts, groups[rows]))
