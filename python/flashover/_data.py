"""DATA as a command takes it. A data frame becomes a table, with a table's rules."""

import hashlib
import json
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from . import _native
from ._errors import Error, InputError
from ._options import Option, StrPath, text, words


class Column(Protocol):
    def to_list(self) -> list[Any]: ...


class DataFrame(Protocol):
    """That of pandas or of Polars."""

    @property
    def columns(self) -> Iterable[str]: ...

    def __getitem__(self, column: str, /) -> Column: ...


Data: TypeAlias = StrPath | DataFrame


def arguments(data: Data | None, options: Mapping[str, Option]) -> list[str]:
    """The words for `options`, and then for `data`."""
    if data is None:
        return words(options)
    if isinstance(data, str | os.PathLike):
        return [*words(options), "--", text("data", data)]
    if not hasattr(data, "columns"):
        raise InputError(
            f"data cannot be a {type(data).__name__}\n"
            "  help: give a folder, a table, or a data frame of paths and labels"
        )
    # A table's paths would start from its own folder, which is the cache.
    images = options.get("images") or os.getcwd()
    return arguments(save(data), {**options, "images": images})


def save(frame: DataFrame) -> Path:
    """Keeps `frame` in the cache, where a resumed run and the command line find it again."""
    table = "".join(json.dumps(row, default=str) + "\n" for row in rows(frame)).encode()
    folder = _native.cache_folder() / "frames" / hashlib.sha256(table).hexdigest()[:16]
    try:
        # Its other columns may be private.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, "draft")
            draft.write_bytes(table)
            return draft.replace(folder / "frame.jsonl")
    except OSError as cause:
        message = f"cannot keep the data frame in {folder}: {cause.strerror}"
        raise Error(f"{message}\n  help: set FLASHOVER_CACHE to another folder") from cause


def rows(frame: DataFrame) -> Iterator[dict[str, object]]:
    names = [str(column) for column in frame.columns]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the data frame has two columns named {twice[0]!r}")
    columns = [cells(frame[column]) for column in frame.columns]
    if not any(columns):
        raise InputError("the data frame has no rows")
    return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def cells(column: Column) -> list[object]:
    values = column.to_list()
    # pandas has several marks for a missing value, none of which may become a label.
    missing = column.isna() if hasattr(column, "isna") else [False] * len(values)
    return [None if gone else cell(value) for value, gone in zip(values, missing, strict=True)]


def cell(value: object) -> object:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [cell(tag) for tag in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value
