"""Checking the tables of a TOML file, and turning a fault into a message."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from outfold.errors import InputError, suggest

Name = Annotated[str, Field(pattern=r"^\w[\w.+-]{0,99}$")]  # It becomes part of a file name.
Probability = Annotated[float, Field(ge=0, le=1)]
# One value or a list of them, each as a string.
Strings = Annotated[
    list[str], BeforeValidator(lambda value: [str(item) for item in (value if isinstance(value, list) else [value])])
]


class Strict(BaseModel):
    """Settings that cannot be changed, and that refuse a key they do not know."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )


def validate[Checked: BaseModel](schema: type[Checked], values: Any, path: Path | str, section: str) -> Checked:
    """Check the table `section` of the file at `path`. Its first fault becomes an InputError."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    key = ".".join(filter(None, [section, *(str(part) for part in fault["loc"] if part != "[key]")]))
    if fault["type"] == "extra_forbidden":
        raise InputError(f"{path}: {key} is not a setting. {suggest(str(fault['loc'][-1]), schema.model_fields)}")
    if fault["type"] == "missing":
        raise InputError(f"{path}: {key} is missing. Add it.")
    if fault["type"] == "string_pattern_mismatch":
        raise InputError(f"{path}: {key} becomes a file name. Use only letters, digits and . _ + -")
    message = fault["msg"].removeprefix("Value error, ")
    given = "" if fault["type"] == "value_error" else f" (it is {fault['input']!r})"
    raise InputError(f"{path}: {key + ': ' if key else ''}{message}{given}")
