"""The `flashover` command, which `python -m flashover` runs too."""

import signal
import sys
from collections.abc import Sequence

from . import _native


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line as all that this process does, and returns its exit status."""
    # Python's handler only sets a flag, which nothing would read before the command ends.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # With -P, no file of the working folder is imported in a module's place.
    other_ranks = ["-P", "-m", "flashover"]
    return _native.main(
        sys.executable, other_ranks, sys.argv[1:] if arguments is None else arguments
    )


if __name__ == "__main__":
    sys.exit(main())
