"""Trains, evaluates and runs image classifiers, with the engine of the `flashover` command.

    run = flashover.fit("flowers", pretrained=True, epochs=5, on_metrics=print)
    model = flashover.load(run.path)
    model.predict(["tulip.jpg"])

Keywords are the command's options, with `_` for `-`: `batch_size=64` is `--batch-size 64`.
`flashover COMMAND --help` lists them.
"""

from ._check import check
from ._errors import Error, InputError
from ._fit import Run, fit
from ._model import Model, load
from ._native import VERSION

__all__ = ["Error", "InputError", "Model", "Run", "check", "fit", "load"]
__version__: str = VERSION
