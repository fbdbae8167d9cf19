"""`check`."""

from typing import Any

from . import _command
from ._data import Data, arguments
from ._options import Option


def check(data: Data, **options: Option) -> list[dict[str, Any]]:
    """Reads every image, and returns what would hurt training.

    Args:
        data: A folder of images, a table of labels, or a data frame of paths and labels.
        **options: Those of `flashover check`. `labels=True` also looks for wrong labels.

    Returns:
        A dict for each problem, with its `kind`, its `path` and a `message`. Clean data has none.

    Raises:
        InputError: If a keyword is wrong, or the data cannot be opened at all.
    """
    return list(_command.run("check", arguments(data, options), "problems")["problems"])
