"""From what a member says of its tokens to a prediction for each character or word of the text."""

from collections.abc import Iterable

import numpy as np

from outfold.tasks.per_token import PerToken


def row_prediction(task: PerToken, text: str, windows: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """(pieces, width) probabilities. Each window is its tokens' (tokens, 2) offsets and (tokens, width) raw outputs.

    Where windows overlap, a piece takes the output of the one that has the most text on both sides of it.
    """
    shape = task.piece_count(text), task.width
    merged, best_margins = np.full(shape, np.nan), np.full(shape, -1)
    for offsets, outputs in windows:
        anchors = task.anchors(text, offsets)
        tokens, columns = np.nonzero(anchors >= 0)
        if not len(tokens):
            continue
        pieces, margins = anchors[tokens, columns], np.minimum(tokens - tokens[0], tokens[-1] - tokens)
        better = margins > best_margins[pieces, columns]
        places = pieces[better], columns[better]
        merged[places], best_margins[places] = outputs[tokens, columns][better], margins[better]
    return task.from_outputs(merged)
