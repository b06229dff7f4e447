"""What is worth training, as tables. The planner takes from them whatever fits the time."""

from typing import Any, NamedTuple

# For each sort of input, the backbones from the strongest to the cheapest. Each has its size in `cost.SHAPES`.
BACKBONES = {
    "english": ["FacebookAI/roberta-large", "FacebookAI/roberta-base", "sentence-transformers/all-MiniLM-L6-v2"],
    "pairs": [
        "cross-encoder/nli-deberta-v3-large",
        "cross-encoder/nli-deberta-v3-base",
        "cross-encoder/nli-deberta-v3-xsmall",
    ],
    "multilingual": ["FacebookAI/xlm-roberta-base", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"],
}
# A second family, whose errors differ from the first's.
_SECOND_OPINION = {"english": "pairs", "pairs": "english"}
DECODERS = ["HuggingFaceTB/SmolLM2-360M-Instruct"]


class Step(NamedTuple):
    """One member to add. The first of its variants that fits is taken."""

    model: str
    start: float  # The first trained layer, as a share of the backbone's depth.
    variants: list[dict[str, Any]]  # Settings. `count` is the number of trained layers.
    second: bool = False  # Whether it is on one of the route's second backbones.
    swapped: bool = False  # Whether it reads a pair in the other order.


class Route(NamedTuple):
    """A backbone and its steps. The first route whose first step fits is taken."""

    backbone: str
    steps: list[Step]
    second: list[str]  # The backbones for a second opinion, from the strongest.


_STRONG = {"count": 1, "lr": 4e-4, "head_lr": 3e-4, "epochs": 3, "adversarial": 0.004}
# On few rows such a layer is short of steps, so the time of the adversarial pass is better spent on more of them.
FEW_ROWS, ON_FEW_ROWS = 4000, {"batch_size": 16, "epochs": 4, "lr": 3e-4}
# The optimizer's step is most of such a layer's cost, so larger batches buy more epochs.
_QUICK = {"count": 1, "lr": 6e-4, "head_lr": 3e-4, "batch_size": 64}
_ONE_LAYER = [_STRONG, _QUICK | {"epochs": 3, "adversarial": 0.004}, *(_QUICK | {"epochs": own} for own in (3, 2, 1))]
# An entailment model has compared the two texts in its class token, a few layers below the top.
_PAIR = _QUICK | {"pooling": "cls", "epochs": 2}
_PAIR_STRONG = _PAIR | {"adversarial": 0.01}
# All options follow one copy of the context, which saves a third of the tokens or more.
_SHARED = {"share_context": True}
# Below the top, an option's own tokens know more than its class token does.
_OPTION_LAYER: dict[str, Any] = _SHARED | {"count": 1, "pooling": "query", "lr": 4e-4, "head_lr": 3e-4}
_OPTION = [_OPTION_LAYER | {"epochs": epochs} for epochs in (2, 1)]


def _several(*sizes: tuple[int, float]) -> list[dict[str, Any]]:
    """Variants from (layers, epochs). Deeper stacks need a lower learning rate."""
    rates = {1: 3e-4, 2: 2e-4, 3: 2e-4, 4: 1.5e-4}
    return [{"count": count, "epochs": epochs, "lr": rates.get(count, 1e-4)} for count, epochs in sizes]


_WHOLE = [{"epochs": 3, "lr": 2e-5, "layer_decay": 0.95}, {"epochs": 2, "lr": 2e-5, "layer_decay": 0.95}]

# By what a model scores, in the order of gain for each second. A backbone is used only if its first step fits.
CPU_STEPS = {
    "row": [
        Step("encoder", 16 / 24, _ONE_LAYER),
        Step("frozen", 16 / 24, [{"head": "svr"}]),
        Step("encoder", 12 / 24, [_STRONG]),
        Step("encoder", 18 / 24, [_STRONG]),
        Step("encoder", 14 / 24, [_STRONG]),
        Step("frozen", 12 / 24, [{"head": "svr"}]),
        Step("encoder", 16 / 24, [_STRONG], second=True),
        Step("frozen", 16 / 24, [{"head": "svr"}], second=True),
        Step("encoder", 12 / 24, [_STRONG], second=True),
        Step("encoder", 16 / 24, _several((6, 3), (4, 3), (4, 2), (3, 2), (2, 2))),
        Step("encoder", 16 / 24, _several((6, 3), (4, 2)), second=True),
    ],
    "pair": [
        Step("encoder", 19 / 24, [_PAIR_STRONG, _PAIR, _PAIR | {"epochs": 1}]),
        Step("encoder", 16 / 24, [_PAIR_STRONG, _PAIR]),
        # Entailment goes one way, so the other order is a second opinion.
        Step("encoder", 19 / 24, [_PAIR_STRONG, _PAIR], swapped=True),
        Step("encoder", 21 / 24, [_PAIR]),
        Step("encoder", 18 / 24, [own | {"pooling": "cls"} for own in _several((6, 2), (4, 2), (4, 1), (3, 1))]),
        Step("encoder", 16 / 24, [_STRONG], second=True),
        Step("frozen", 16 / 24, [{"head": "svr"}]),
    ],
    "option": [
        Step("encoder", 18 / 24, _OPTION),
        # Layers that end at the top start from the checkpoint's own entailment head.
        Step("encoder", 1, [_SHARED | {"count": 1, "lr": 1e-4, "epochs": epochs} for epochs in (2, 1)]),
        Step("encoder", 20 / 24, _OPTION),
        Step("encoder", 1, [_SHARED | own for own in _several((8, 2), (5, 2), (5, 1), (4, 1), (3, 1), (2, 1))]),
        Step("encoder", 16 / 24, _OPTION),
    ],
    "token": [
        Step("encoder", 14 / 24, _several((6, 4), (4, 4), (4, 3), (3, 3), (2, 3), (2, 2), (1, 3), (1, 2), (1, 1))),
        Step("encoder", 16 / 24, _several((4, 3), (2, 3), (1, 3), (1, 2))),
        Step("encoder", 14 / 24, _several((4, 3), (2, 3)), second=True),
    ],
    # Where a span lies depends on the question, which frozen layers do not know to ask. So depth comes before size.
    "span": [
        Step("encoder", 14 / 24, _several((6, 3), (4, 3), (4, 2), (3, 2), (2, 2), (2, 1.5))),
        Step("encoder", 14 / 24, _several((4, 3), (4, 2), (2, 2)), second=True),
    ],
}

# Many pairs have more to teach than one layer can hold. Then several layers of a base model beat a large one's.
_MANY_PAIRS = 10_000
_DEEP_PAIR = [_PAIR | {"count": count, "epochs": 1, "lr": 2.5e-4} for count in (4, 3)]
_MANY_PAIRS_STEPS = [
    Step("encoder", 6 / 12, _DEEP_PAIR),
    Step("encoder", 18 / 24, [_PAIR | {"count": 3, "epochs": 1, "lr": 2e-4}, _PAIR], second=True),
    Step("encoder", 6 / 12, _DEEP_PAIR, swapped=True),
    Step("encoder", 16 / 24, [_PAIR], second=True),
    Step("encoder", 3 / 12, [_PAIR | {"count": 8, "epochs": epochs, "lr": 1.5e-4} for epochs in (2, 1)]),
    Step("encoder", 16 / 24, [_PAIR | {"count": 6, "lr": 1e-4}], second=True),
]

# The small sentence encoder's top layers have learned to sum a text up. Two lower ones find a span better, and sooner.
_SMALL, _SMALL_SPAN_START = BACKBONES["english"][-1], 2 / 6
_SMALL_SPAN_STEPS = [Step("encoder", start, _several((2, 2), (2, 1.5), (2, 1))) for start in (_SMALL_SPAN_START, 3 / 6)]

# Where no usual first step fits, the cheapest backbone trains for less, and starts lower so that fewer layers are
# frozen. That loses less than cutting the texts does, and even a layer on the bare embeddings may beat TF-IDF.
_LOWER_STARTS = (4 / 6, 3 / 6, 2 / 6, 1 / 6, 0)
_FEWEST_LEARNED = 2000  # Rows times epochs. After fewer, a model may still give every row the same answer.
_BRIEF_ON_ROWS = [*_ONE_LAYER, {**_QUICK, "epochs": 0.5}]
_BRIEF = {
    "row": _BRIEF_ON_ROWS,
    "pair": _BRIEF_ON_ROWS,
    "option": [*_OPTION, _OPTION_LAYER | {"epochs": 0.5}],
    "token": _several((1, 0.25)),
    "span": _several((2, 0.5), (1, 0.25)),
}

GPU_STEPS = [Step("encoder", 0, _WHOLE), Step("encoder", 0, _WHOLE, second=True)]
DECODER_STEP = Step("decoder", 0, [{"lora": 16, "epochs": 2, "lr": 2e-4}, {"lora": 16, "epochs": 1, "lr": 2e-4}])

# Last of all, trees on the OOFs of every other member. On rows they add lengths and overlaps, which a backbone misses.
_TREES = {"trees": {"model": "lightgbm"}}
STACKS = {"row": _TREES, "pair": _TREES, "span": {"edges": {"model": "span_trees"}}}
FEWEST_SIBLINGS = 5  # The rows of a usual group, from which the trees compare them.
MOST_SHARE_FOR_MEANING = 0.1  # Of the budget, for trees whose backbone compares siblings.
MOST_TREE_OUTPUTS = 6  # Each needs trees of its own.
CACHED_ON_A_CPU = {"int8": True}  # For every member with frozen layers, so that they share one cache.
MAX_LENGTHS = (32, 64, 96, 128, 192, 256, 384, 512)
# Time that no further member fits goes first to those that train for less.
LONGER_EPOCHS = (0.5, 0.75, 1, 1.25, 1.5, 1.75, 2)
MOST_SEEDS = 3


def by_meaning(family: str) -> dict[str, Any]:
    """The settings of trees that compare siblings with a sentence encoder. Its states add little as features."""
    encoder = BACKBONES["multilingual" if family == "multilingual" else "english"][-1]
    return {"backbone": encoder, "max_length": 128, "components": 8}


def routes(family: str, sort: str, rows: int, is_gpu: bool) -> list[Route]:
    """From the strongest to the cheapest. `family` is a key of `BACKBONES`, and `sort` one of `CPU_STEPS`."""
    second = BACKBONES[_SECOND_OPINION[family]][:2] if family in _SECOND_OPINION else []
    ways = [GPU_STEPS, CPU_STEPS[sort]] if is_gpu else [CPU_STEPS[sort]]
    usual = [Route(backbone, steps, second) for backbone in BACKBONES[family] for steps in ways]
    if sort == "pair" and rows >= _MANY_PAIRS and not is_gpu:
        large, base, _ = BACKBONES[family]
        return [Route(base, _MANY_PAIRS_STEPS, [large]), *usual]
    if sort == "span" and usual[-1].backbone == _SMALL:
        return [*usual[:-1], Route(_SMALL, _SMALL_SPAN_STEPS, [])]
    return usual


def last_resorts(family: str, sort: str, rows: int) -> list[Route]:
    """For data that is too large for any of `routes`."""
    variants = [own for own in _BRIEF[sort] if own["epochs"] * rows >= _FEWEST_LEARNED]
    backbone = BACKBONES[family][-1]
    highest = _SMALL_SPAN_START if (sort, backbone) == ("span", _SMALL) else 1
    return [Route(backbone, [Step("encoder", start, variants)], []) for start in _LOWER_STARTS if start <= highest]
