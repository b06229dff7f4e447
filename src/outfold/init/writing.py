"""Writing a competition's TOML file, and adding to one without losing the user's comments."""

from collections.abc import Mapping
from typing import Any

import tomlkit

_NESTED = ("targets", "members")


def new_document(tables: Mapping[str, Any]) -> tomlkit.TOMLDocument:
    document = tomlkit.document()
    document.add(tomlkit.comment("Inferred by outfold init. Check each line, above all the metric."))
    for key, value in sorted(tables.items(), key=lambda entry: isinstance(entry[1], dict)):
        if key in _NESTED:
            add_tables(document, key, value)
        else:
            document[key] = _table(value) if isinstance(value, dict) else value
    return document


def add_tables(document: tomlkit.TOMLDocument, key: str, tables: Mapping[str, Mapping[str, Any]]) -> None:
    """Add `[key.name]` for each name."""
    if tables and key not in document:
        document[key] = tomlkit.table(is_super_table=True)
    for name, values in tables.items():
        document[key][name] = _table(values)


def _table(values: Mapping[str, Any]) -> Any:
    table = tomlkit.table()
    for key, value in values.items():
        if isinstance(value, dict):
            table[key] = tomlkit.inline_table()
            table[key].update(value)
        else:
            table[key] = value
    return table
