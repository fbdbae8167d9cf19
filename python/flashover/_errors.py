"""The exceptions, whose messages are those of the command line."""


class Error(Exception):
    """A failure while running, such as a full disk or a loss that is not finite."""

    __module__ = "flashover"


class InputError(Error, ValueError):
    """A wrong keyword or a bad file: the same call would fail again."""

    __module__ = "flashover"
