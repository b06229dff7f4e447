"""Members' predictions for any number of rows. Tokens, features and states exist for one chunk of rows at a time."""

import gc
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from outfold import console
from outfold.data.dataset import Rows
from outfold.members.base import Model
from outfold.runs.features import Features, predict, stack_oofs, with_oofs
from outfold.runs.model_factory import ModelFactory
from outfold.tasks import Values
from outfold.tasks.ragged import average, concatenate

CHUNK_CHARACTERS = 2_000_000  # About half a million tokens, whose states in a large encoder take 1 GB.
_ROW_CHARACTERS = 200  # What a row costs besides its text.
HELD_BYTES = 4e9  # Of fold models that stay loaded between chunks. Any others are read again for each.


def take_rows(rows: Rows, chosen: np.ndarray) -> Rows:
    """Some of these rows, which have no labels."""
    inputs = rows.inputs.iloc[chosen]
    return replace(rows, table=inputs, inputs=inputs, ids=rows.ids[chosen], texts=[rows.texts[row] for row in chosen])


def predict_members(
    factories: Sequence[ModelFactory], folders: Mapping[str, Sequence[Path]], rows: Rows, cache: Path | None
) -> dict[str, Values]:
    """By member, the mean prediction of its fold models, which are in `folders`.

    A member that reads others' predictions comes after them in `factories`. Rows that make one chunk use `cache`,
    if there is one. All others use a temporary folder.
    """
    sizes = _sizes(rows)
    predictions: dict[str, Values] = {}
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
    for group in _by_backbone(factories):
        chunks = _cut(rows, sizes, group[0].settings.read_together_by())
        with nullcontext(cache) if cache and len(chunks) == 1 else tempfile.TemporaryDirectory(dir=cache) as folder:
            predictions |= _predict_group(group, folders, rows, chunks, Path(folder), predictions)
        if group[0].settings.backbones():
            gc.collect()  # This group's weights must be gone before the next group's arrive.
    return predictions


def _sizes(rows: Rows) -> list[int]:
    """The characters that each row counts for. A text is read once for each of its options."""
    return [
        _ROW_CHARACTERS + sum(map(len, text.parts)) * max(len(text.options), 1) + sum(map(len, text.options))
        for text in rows.texts
    ]


def _cut(rows: Rows, sizes: list[int], together_by: str | None) -> list[np.ndarray]:
    """Each chunk's rows. Those with one value in the column `together_by` share a chunk."""
    leader = np.arange(len(rows))  # The first row of each row's group.
    if together_by:
        cells = rows.inputs[together_by].to_numpy(object)
        _, first, group = np.unique(cells, return_index=True, return_inverse=True)
        leader = np.where(cells == "", leader, first[group])
    chunk = (np.cumsum(np.bincount(leader, sizes)) // CHUNK_CHARACTERS)[leader]
    order = np.argsort(chunk, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(chunk[order])) + 1)


def _by_backbone(factories: Sequence[ModelFactory]) -> list[list[ModelFactory]]:
    """Members that share a backbone go through each chunk together, and so share its frozen layers' states."""
    groups: dict[str, list[ModelFactory]] = {}
    for factory in factories:
        # Two decoders may not fit in memory together, and a stack must wait for the members that it reads.
        alone = factory.settings.model == "decoder" or factory.needed("oofs")
        groups.setdefault(factory.name if alone else factory.digests.get("backbone", factory.name), []).append(factory)
    return list(groups.values())


def _predict_group(
    group: Sequence[ModelFactory],
    folders: Mapping[str, Sequence[Path]],
    rows: Rows,
    chunks: Sequence[np.ndarray],
    cache: Path,
    earlier: Mapping[str, Values],
) -> dict[str, Values]:
    room = HELD_BYTES / len(group) if len(chunks) > 1 else 0
    members = [_Folds(factory, folders[factory.name], cache, room) for factory in group]
    parts: dict[str, list[Values]] = {factory.name: [] for factory in group}
    lasting: set[Path] | None = None
    with console.progress(", ".join(parts), len(rows) * sum(len(folders[name]) for name in parts)) as advance:
        for chosen in chunks:
            chunk = take_rows(rows, chosen)
            for member in members:
                folds = []
                for values in member.predict(chunk, chosen, earlier):
                    folds.append(values)
                    advance(len(chunk))
                parts[member.factory.name].append({name: average([own[name] for own in folds]) for name in folds[0]})
            if lasting is None:  # The first chunk's files include those that serve all chunks, such as word vectors.
                lasting = _files_under(cache) if len(chunks) > 1 else set()
            else:
                for file in _files_under(cache) - lasting:
                    file.unlink()
    back = np.argsort(np.concatenate(chunks))
    return {
        member: {name: concatenate([part[name] for part in own])[back] for name in own[0]}
        for member, own in parts.items()
    }


class _Folds:
    """One member's fold models. As many as take `room` bytes on disk stay loaded."""

    def __init__(self, factory: ModelFactory, folders: Sequence[Path], cache: Path, room: float) -> None:
        self.factory, self._folders, self._features = factory, folders, Features(cache)
        sizes = np.cumsum([bytes_under(folder) for folder in folders])
        self._to_hold = {folder for folder, size in zip(folders, sizes, strict=True) if size <= room}
        self._held: dict[Path, Model] = {}

    def predict(self, chunk: Rows, places: np.ndarray, earlier: Mapping[str, Values]) -> Iterator[Values]:
        """Each fold's predictions. The chunk's rows are at these `places` in the `earlier` members' predictions."""
        items = self._features.of(self.factory, chunk, "chunk")  # One pass of the frozen layers serves all folds.
        self._features.forget()
        if read := [earlier[name] for name in self.factory.needed("oofs")]:
            items = with_oofs(items, stack_oofs(read, self.factory.targets, places))
        for folder in self._folders:
            yield predict(self._model(folder), items, chunk.first_texts)

    def _model(self, folder: Path) -> Model:
        if folder in self._held:
            return self._held[folder]
        model = self.factory.model(self._features.cache)
        model.load(folder)
        if folder in self._to_hold:
            self._held[folder] = model
        return model


def _files_under(folder: Path) -> set[Path]:
    return {path for path in folder.rglob("*") if path.is_file()}


def bytes_under(folder: Path) -> int:
    return sum(file.stat().st_size for file in _files_under(folder))
