"""The fast path: our own layers for the common encoders, which run a checkpoint's weights on tokens without padding."""

from typing import Any

from outfold.backbones.packed.bert import AlbertStack, BertStack
from outfold.backbones.packed.deberta import DebertaStack
from outfold.backbones.packed.modernbert import ModernStack
from outfold.backbones.packed.stack import PackedStack


def packed_family(config: Any) -> type[PackedStack] | None:
    """The stack that was written for this architecture, if there is one."""
    kind = config.model_type
    if kind in ("bert", "roberta", "xlm-roberta", "camembert"):
        return BertStack
    if kind == "albert" and config.num_hidden_groups == config.inner_group_num == 1:
        return AlbertStack
    if kind == "deberta-v2" and _is_published_deberta(config):
        return DebertaStack
    return ModernStack if kind == "modernbert" else None


def _is_published_deberta(config: Any) -> bool:
    """Every released v2 and v3 checkpoint has this kind of attention."""
    both_terms = set(config.pos_att_type or ()) == {"c2p", "p2c"}
    return config.relative_attention and getattr(config, "share_att_key", False) and both_terms
