"""From keywords to the words of a command line, which the engine then checks and resolves."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from . import _native
from ._errors import InputError

StrPath: TypeAlias = str | os.PathLike[str]
Scalar: TypeAlias = bool | int | float | StrPath
Option: TypeAlias = Scalar | Sequence[Scalar] | None


def words(options: Mapping[str, Option]) -> list[str]:
    """A `--key=value` for each option that is not None."""
    flags = []
    for key, value in options.items():
        given = texts(key, value)
        if isinstance(given, str):
            given = [given]
        elif given is not None and not _native.is_repeated(key):
            given = [f"[{','.join(given)}]"]
        flags += [f"--{key.replace('_', '-')}={text}" for text in given or []]
    return flags


def texts(key: str, value: object) -> str | list[str] | None:
    """An option's value, or each item of its list, as one would type it."""
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [text(key, item) for item in value]
    return None if value is None else text(key, value)


def text(key: str, value: object) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, int | float):
        return str(value).lower()
    if not isinstance(value, str | bytes | os.PathLike):
        raise InputError(
            f"{key} cannot be a {type(value).__name__}\n"
            "  help: give a number, a bool, a string, a path, or a list of those"
        )
    decoded = os.fsdecode(value)
    if "\0" in decoded:
        raise InputError(f"{key} cannot be {decoded!r}, which has a null character")
    return decoded
