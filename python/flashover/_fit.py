"""`fit`, and the run that it leaves."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import _command, _native, _notebook
from ._command import OnMetrics
from ._data import Data, arguments
from ._errors import InputError
from ._options import Option


@dataclass(frozen=True)
class Run:
    """A run that has finished, or paused at a limit. A notebook shows it as its report.

    Attributes:
        folder: The run folder, or None if nothing was saved, as under `fast_dev_run`.
        result: All that `flashover fit --json` prints, such as `best_top1` and `stop_reason`.
    """

    folder: Path | None = field(repr=False)
    result: dict[str, Any]

    @property
    def path(self) -> Path:
        """The run folder, which `load` takes."""
        if self.folder is None:
            raise InputError("this run has saved nothing, so it has no folder")
        return self.folder

    @property
    def metrics(self) -> dict[str, float | None]:
        """The latest value of each metric. A cross-validation has its scores in `result`."""
        return dict(self.result.get("metrics", {}))

    @property
    def report(self) -> Path:
        """The run's HTML page."""
        return _native.report_of(self.path)

    def _repr_html_(self) -> str | None:
        if self.folder is None or not self.report.is_file():
            return None
        return _notebook.frame(self.report.read_text(encoding="utf-8"))


def fit(data: Data | None = None, *, on_metrics: OnMetrics | None = None, **options: Option) -> Run:
    """Trains a model, as `flashover fit` does.

    Other Python threads go on meanwhile. Ctrl-C, or an exception in `on_metrics`, saves the run
    and is then raised. `resume="auto"` with the same `out` goes on from there.

    Args:
        data: A folder of images, a table of labels, a data frame of paths and labels, or a name
            such as "cifar10". Without it, a new run trains on the built-in demo.
        on_metrics: Gets each row of `metrics.csv` as a dict: `epoch`, `step`, `lr` and the metrics
            that the row has, and under `folds` its `fold`. Training waits for it to return.
        **options: Those of `flashover fit`, such as `arch`, `pretrained`, `epochs` and `out`.

    Raises:
        InputError: If a keyword or the data is wrong.
        Error: If the run fails.
    """
    if on_metrics is not None and not callable(on_metrics):
        raise InputError(f"on_metrics must be a function, not a {type(on_metrics).__name__}")
    start = Path.cwd()
    result = _command.run("fit", arguments(data, options), "stop_reason", on_metrics)
    return Run(start / result["run_dir"] if result["run_dir"] else None, result)
