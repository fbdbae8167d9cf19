"""The process that `_command.py` starts: python -m flashover._child ROWS BAR COMMAND..."""

import sys

from . import _native
from .__main__ import main

if __name__ == "__main__":
    wants_rows, draws_bar, *arguments = sys.argv[1:]
    _native.attach_parent(wants_rows == "True", draws_bar == "True")
    sys.exit(main(arguments))
