"""Reading the pickle of a user's model, which may hold outfold's own objects under the names they had in 0.2.0."""

import pickle
from pathlib import Path
from typing import Any

from outfold.config.loading import stored_tasks
from outfold.tasks import Task

_MOVED = {"outfold.models.base": "outfold.members.base", "outfold.settings": "outfold.config.member"}


class _Target(Task):
    """Release 0.2.0 had one class for all targets. Once read, this turns into the Task of its kind."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        task = stored_tasks({"target": state["__dict__"]}, "", Path())["target"]
        object.__setattr__(self, "__class__", type(task))
        self.__setstate__(task.__getstate__())


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("outfold.config", "Target"):
            return _Target
        return super().find_class(_MOVED.get(module, module), name)


def unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _Unpickler(file).load()
