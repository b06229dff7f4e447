"""From a text competition's files to a blended, checked submission."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from outfold.analysis.study import Study, load
    from outfold.api import Run, fit
    from outfold.config.member import Member
    from outfold.data.text import Text
    from outfold.members.base import Model
    from outfold.members.pooled_model import PooledModel
    from outfold.workflows.model_check import check_model

__version__ = "0.3.0"
__all__ = ["Member", "Model", "PooledModel", "Run", "Study", "Text", "check_model", "fit", "load"]
_HOMES = {
    "Member": "config.member",
    "Model": "members.base",
    "PooledModel": "members.pooled_model",
    "Run": "api",
    "Study": "analysis.study",
    "Text": "data.text",
    "check_model": "workflows.model_check",
    "fit": "api",
    "load": "analysis.study",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without pandas.
    if name not in _HOMES:
        raise AttributeError(f"module 'outfold' has no attribute '{name}'")
    return getattr(import_module(f"outfold.{_HOMES[name]}"), name)
