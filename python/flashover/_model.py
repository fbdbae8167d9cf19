"""`load`, and the model that it returns."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _command, _native
from ._data import Data, arguments
from ._errors import InputError
from ._fit import Run
from ._options import Option, StrPath, text, texts, words

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

    # A PIL image is array-like too.
    Image: TypeAlias = StrPath | ArrayLike


def load(weights: Run | StrPath | None = None, **options: Option) -> Model:
    """Reads a model onto its device.

    Args:
        weights: A run or its folder, a checkpoint, an export, or with `arch` another tool's
            weights. Leave it out for `pretrained=True`, or for a hub model as `arch`.
        **options: Those of `flashover predict` that choose the model, its input and its device,
            such as `arch`, `tta`, `batch_size`, `device` and `precision`.

    Raises:
        InputError: If a keyword is wrong, or the weights cannot be used.
    """
    return Model({"weights": weights.path if isinstance(weights, Run) else weights, **options})


class Model:
    """A trained model with its preprocessing and its class names. `load` makes one."""

    def __init__(self, options: Mapping[str, Option]) -> None:
        self._native = _native.Model(words(options))
        self._options, self._start = dict(options), Path.cwd()
        self._version = self._version_on_disk()

    def __repr__(self) -> str:
        arch, size = self._native.arch, self._native.image_size
        return f"<flashover.Model: {arch} at {size} px, {len(self.classes)} classes>"

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of `predict`'s columns."""
        return self._native.classes

    def predict(self, images: Image | Iterable[Image]) -> NDArray[np.float32]:
        """The probability of each class for each image, as `[images, classes]`.

        Args:
            images: Paths, PIL images and uint8 arrays of `[height, width, channels]`, of any
                sizes; or one of those; or an array of `[images, height, width, channels]`.
                Under `on_bad_image="skip"`, a file that cannot be read gets a row of NaN.
        """
        return self._rows(images, features=False)

    def embed(self, images: Image | Iterable[Image]) -> NDArray[np.float32]:
        """The pooled features that the head takes, as `[images, features]`. See `predict`."""
        return self._rows(images, features=True)

    def validate(self, data: Data | None = None, **options: Option) -> dict[str, Any]:
        """Scores the model on the validation images of `data`, without any that trained it.

        Args:
            data: As for `fit`.
            **options: Those of `flashover validate`, such as `split="test"`.

        Returns:
            What `flashover validate --json` prints: `samples`, `loss`, `top1` and more.
        """
        return self._run("validate", arguments(data, options), "samples")

    def export(self, output: StrPath, **options: Option) -> Path:
        """Writes an `.onnx` model, or a `.safetensors` state dict for PyTorch.

        Args:
            output: The file. It replaces no file but an earlier export.
            **options: Those of `flashover export`.

        Returns:
            The file's path.
        """
        self._run("export", words({"output": output, **options}), "path")
        return Path(text("output", output)).expanduser()

    def _rows(self, images: object, features: bool) -> NDArray[np.float32]:
        # NumPy takes longer to import than the command takes to start.
        import numpy as np

        from ._images import is_path, listed, pixels

        model, items = self._native, listed(images)
        files = {at: text("a path", item) for at, item in enumerate(items) if is_path(item)}
        others = [at for at in range(len(items)) if at not in files]
        if not items:
            return self._rows(np.zeros((1, 1), np.uint8), features)[:0]

        # All files go in one call, since deep images share one range of values.
        places, values = list(files), bytearray()
        if files:
            values += model.of_files(list(files.values()), features)
        for start in range(0, len(others), model.batch_size):
            batch = others[start : start + model.batch_size]
            decoded = [pixels(items[at], at, model.ignores_exif) for at in batch]
            values += model.of_pixels(decoded, features)
        rows = np.frombuffer(values, np.float32).reshape(len(items), -1)
        return rows[np.argsort(places + others)]

    def _version_on_disk(self) -> tuple[int, int] | None:
        if self._native.file is None or not (file := self._start / self._native.file).is_file():
            return None
        return file.stat().st_mtime_ns, file.stat().st_size

    def _run(self, command: str, own: Sequence[str], key: str) -> dict[str, Any]:
        """Runs a command on the weights' file, with the options that `load` was given."""
        if self._version_on_disk() != self._version:
            raise InputError(
                f"{self._native.file} has changed since it was loaded\n  help: load it again"
            )
        given = {name: texts(name, value) for name, value in self._options.items()}
        for name in given.keys() & {"weights", "classes", "config"}:
            given[name] = self._from_start(given[name])
        weights = {"checkpoint" if command == "export" else "weights": given.pop("weights")}
        earlier = words({**weights, "config": given.pop("config", None)})
        # A command takes what it has a use for from a config, and passes over the rest.
        with tempfile.TemporaryDirectory() as scratch:
            config = Path(scratch, "load.yaml")
            settings = {name: value for name, value in given.items() if value is not None}
            config.write_text(json.dumps(settings, ensure_ascii=False), encoding="utf-8")
            return _command.run(command, [*earlier, f"--config={config}", *own], key)

    def _from_start(self, paths: str | list[str] | None) -> list[str] | str | None:
        """Paths as they were meant in the working folder of `load`."""
        if isinstance(paths, list):
            return [str(self._from_start(path)) for path in paths]
        return paths and os.path.join(self._start, os.path.expanduser(paths))
