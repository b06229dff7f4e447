"""A user's own Python: the classes and functions that a TOML file names as `module:name`."""

import ast
import importlib.util
import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from outfold.errors import InputError
from outfold.files import digest, digest_file

_INSTALLED = ("site-packages", "dist-packages")
_folders: list[str] = []  # Those that were added to sys.path.
_imported: dict[str, tuple[Path, str]] = {}  # By name: the file that each helper module came from, and its digest.


def find_source(reference: str, beside: Path) -> Path:
    """The file that holds `module:name`, looked for in the folder `beside` first."""
    module = reference.rpartition(":")[0]
    relative = module if module.endswith(".py") else module.replace(".", "/") + ".py"
    for folder in (beside, Path.cwd(), *map(Path, sys.path)):
        if (folder / relative).is_file():
            return (folder / relative).absolute()
    raise InputError(f"{beside / relative} does not exist. Put the module there.")


def helper_modules(source: Path) -> dict[Path, Path]:
    """The local modules that `source` imports, directly or not, each with the folder that it is imported from."""
    found: dict[Path, Path] = {}
    waiting = [(source, source.parent)]
    while waiting:
        for name in _imported_names(*waiting.pop()):
            steps = name.split(".")
            if steps[0] in sys.stdlib_module_names or steps[0] == "outfold":
                continue
            # Beside the source or, if it lies in the package that is named, beside that package.
            beside = [] if source.parent.name in _INSTALLED else [source.parent]
            for folder in (*beside, *(place.parent for place in source.parents if place.name == steps[0])):
                for file in _files_run_by(steps, folder):
                    if file != source and file not in found:
                        found[file] = folder
                        waiting.append((file, folder))
    return found


def _imported_names(file: Path, folder: Path) -> Iterator[str]:
    """The dotted name of all that an import statement in the file may mean."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # Importing it will say what is wrong.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.relative_to(folder).parts[: -node.level] if node.level else ()
            yield from (".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names)


def _files_run_by(steps: list[str], folder: Path) -> Iterator[Path]:
    for step in steps:
        yield from (file for file in (folder / f"{step}.py", folder / step / "__init__.py") if file.is_file())
        folder /= step


def source_files(source: Path) -> dict[str, Path]:
    """The source, first, and its helper modules, by the paths that let them find each other in another folder."""
    helpers = helper_modules(source)
    top = os.path.commonpath([source.parent, *helpers.values()])
    return {file.relative_to(top).as_posix(): file for file in (source, *helpers)}


def digest_source(source: Path) -> str:
    """Changes whenever the code does, that of its helper modules included."""
    helpers = sorted((name, digest_file(file)) for name, file in source_files(source).items() if file != source)
    return digest(digest_file(source), *helpers)


class _SourceOnlyLoader(SourceFileLoader):
    """Python's bytecode cache would miss an edit that keeps a file's size and is made within a second."""

    def get_code(self, fullname: str) -> Any:
        return self.source_to_code(self.get_data(self.path), self.path)


def _make_importable(source: Path) -> None:
    """Let the source import today's text of its helpers, even in a notebook that has imported an earlier one."""
    helpers = helper_modules(source)
    for folder in map(str, dict.fromkeys([*helpers.values(), source.parent])):
        if folder in _folders or folder not in sys.path:  # After what is installed, but before other users' folders.
            _folders.append(folder)
            sys.path[:] = [place for place in sys.path if place != folder]
            sys.path.insert(next((i for i, place in enumerate(sys.path) if place in _folders), len(sys.path)), folder)
    loaders = (ExtensionFileLoader, EXTENSION_SUFFIXES), (_SourceOnlyLoader, [".py"])
    for folder in map(str, {*helpers.values(), *(file.parent for file in helpers)}):
        sys.path_importer_cache[folder] = FileFinder(folder, *loaders)
    now = {
        ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"): (file, digest_file(file))
        for file, folder in helpers.items()
    }
    if any(_imported.get(name, state) != state for name, state in now.items()):
        # Their packages too, which hold on to them.
        for name in [name for name in sys.modules if any(f"{own}.".startswith(f"{name}.") for own in now)]:
            del sys.modules[name]
    _imported.update(now)


@cache
def load_module(source: Path, digest: str) -> Any:
    """Run the very text that was hashed. The name is the same on every machine, so the model's pickles load."""
    name = f"outfold_member_{digest}"
    spec = importlib.util.spec_from_file_location(name, source, loader=_SourceOnlyLoader(name, str(source)))
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    _make_importable(source)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{source} could not be imported ({type(error).__name__}: {error}). Correct it.") from None
    return module
