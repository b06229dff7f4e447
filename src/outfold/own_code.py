"""A user's own Python: the classes and functions that a TOML file names as `module:name`."""

import importlib.util
import sys
from functools import cache
from pathlib import Path
from typing import Any

from outfold.errors import InputError
from outfold.files import digest, digest_file


def find_source(reference: str, beside: Path) -> Path:
    """The file that holds `module:name`, looked for in the folder `beside` first."""
    module = reference.rpartition(":")[0]
    relative = module if module.endswith(".py") else module.replace(".", "/") + ".py"
    for folder in (beside, Path.cwd(), *map(Path, sys.path)):
        if (folder / relative).is_file():
            return (folder / relative).absolute()
    raise InputError(f"{beside / relative} does not exist. Put the module there.")


def digest_source(source: Path) -> str:
    """Changes whenever the code does."""
    return digest(digest_file(source))


@cache
def load_module(source: Path, digest: str) -> Any:
    """Run the very text that was hashed. The name is the same on every machine, so the model's pickles load."""
    name = f"outfold_member_{digest}"
    spec = importlib.util.spec_from_file_location(name, source)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    if str(source.parent) not in sys.path:
        sys.path.append(str(source.parent))
    try:
        exec(compile(source.read_bytes(), source, "exec"), vars(module))
    except Exception as error:
        raise InputError(f"{source} could not be imported ({type(error).__name__}: {error}). Correct it.") from None
    return module
