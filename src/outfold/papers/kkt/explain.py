"""Why KKT answered a question as it did, in the form of the paper's Table 5."""

from itertools import chain

import numpy as np

from outfold import console
from outfold.errors import InputError, suggest
from outfold.papers.kkt.settings import KKTSettings
from outfold.runs.model_factory import make_factory
from outfold.runs.results import Results
from outfold.runs.selection import Selection
from outfold.runs.workspace import Workspace


def explain(space: Workspace, selection: Selection, id: str) -> None:
    declared = space.competition.members
    able = {name: own for name in selection.profile.members if isinstance(own := declared.get(name), KKTSettings)}
    if not able:
        raise InputError(f"{selection.name} has no kkt member. Choose one with --profile or --members.")
    split = next((name for name, rows in space.data.splits.items() if id in rows.ids), None)
    if split is None:
        raise InputError(f"{space.name} has no question '{id}'. {suggest(id, space.data.train.ids[:5000])}")
    from outfold.papers.kkt import model as kkt

    member = max(able, key=lambda name: able[name].uses("key_turns") + able[name].uses("knowledge"))
    rows, factory = space.data.splits[split], make_factory(space, member)
    row, (target,) = rows.ids.get_loc(id), factory.targets
    model, text = factory.model(space.cache), factory.texts(rows)[row]
    assert isinstance(model, kkt.KKT)
    model.check()
    (reading,) = model.read(factory.clean([text], space.cache), score_all=True)
    numbers = [str(place) for place in text.offered]

    def cell(turn: int, option: int) -> str:
        score = reading.scores[turn, option]
        return ("-" if np.isnan(score) else f"{score:.2f}") + (" *" if turn in reading.key_turns[option] else "")

    turns = [(turn, *(cell(i, option) for option in range(len(numbers)))) for i, turn in enumerate(text.turns)]
    console.table(f"{id} ({split}), as {member} reads it. * marks key turns", ("turn", *numbers), turns)
    if able[member].uses("knowledge"):
        facts = [("dialogue", "; ".join(dict.fromkeys(chain(*reading.passage_facts))))]
        for number, retrieved in zip(numbers, reading.option_facts, strict=True):
            facts.append((f"option {number}", "; ".join(retrieved)))
        console.table("Facts", ("for", "retrieved"), facts)
    part = "oof" if split == selection.held_out else split
    stored = [name for name in selection.profile.members if name in space.stored_members()]
    results = Results(space, selection)
    found = {name: results.read(name).predictions.get(part) for name in stored}
    said = {name: predictions[target][row] for name, predictions in found.items() if predictions}
    answer = rows.labels[target][row] if rows.labels else np.nan
    options = [
        (
            f"{place}. {text.options[place]}" + (" (right)" if place == answer else ""),
            *(f"{chances[place]:.3f}" for chances in said.values()),
        )
        for place in text.offered
    ]
    console.table("Probabilities", (text.question, *said), options)
    if member not in said:
        console.out.print(f"{member} has no prediction for this question. Run: outfold train {space.reference}")
