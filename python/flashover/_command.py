"""Running a command in a process of its own.

That way Ctrl-C works at any moment, the interpreter's signal handlers stay as they are, all memory
of the host and the GPU is given back, and a run that the system kills for its memory is only an
exception. `cli/parent.rs` in the crate `flashover-train` describes the messages.
"""

import json
import math
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ._errors import Error, InputError
from ._notebook import Bar

OnMetrics: TypeAlias = Callable[[dict[str, Any]], object]

MESSAGE = "\x1e"


def run(
    command: str, arguments: Sequence[str], key: str, on_metrics: OnMetrics | None = None
) -> dict[str, Any]:
    """What the command prints under `--json`, which has `key` if it did its usual job."""
    child = Child([command, "--json", *arguments], on_metrics)
    try:
        child.follow()
        return child.outcome(command, key)
    except BaseException as error:
        child.stop()
        folder = child.result.get("run_dir")
        if folder and any(Path(folder).rglob("last.safetensors")):
            error.add_note(f"the run is saved: go on with out={folder!r}, resume='auto'")
        raise


class Child:
    """A running command, and what it has said so far."""

    def __init__(self, arguments: Sequence[str], on_metrics: OnMetrics | None) -> None:
        self.on_metrics, self.bar = on_metrics, Bar.in_notebook()
        self.result: dict[str, Any] = {}
        self.error: str | None = None
        self.last_lines: deque[str] = deque(maxlen=5)
        wishes = [str(on_metrics is not None), str(self.bar is not None)]
        # It must import this very package, wherever that was found.
        path = os.pathsep.join(entry for entry in sys.path if entry and isinstance(entry, str))
        # On a terminal it draws its own bars.
        has_terminal = self.bar is None and sys.stderr is sys.__stderr__ and os.isatty(2)
        # Its end of the pipe stays open here too, so answering a dead process raises no SIGPIPE.
        read, write = os.pipe()
        self.its_stdin, self.answers = os.fdopen(read, "rb"), os.fdopen(write, "wb", buffering=0)
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "flashover._child", *wishes, *arguments],
                env={**os.environ, "PYTHONPATH": path},
                stdin=self.its_stdin,
                stdout=subprocess.PIPE,
                stderr=None if has_terminal else subprocess.STDOUT,
            )
        except OSError as cause:
            raise Error(f"cannot start {sys.executable}: {cause}") from cause

    def follow(self) -> None:
        """Handles its output until it has ended."""
        assert self.process.stdout is not None
        for line in self.process.stdout:
            text, _, message = line.decode(errors="replace").partition(MESSAGE)
            if text:
                self.last_lines.append(text)
                print(text, end="", file=sys.stderr, flush=True)
            # A process that is killed may leave half a message.
            if message.endswith("\n"):
                self.handle(json.loads(message))
        self.close()

    def handle(self, message: dict[str, Any]) -> None:
        match message:
            case {"row": row} if callback := self.on_metrics:
                # A callback that has raised gets no more rows.
                self.on_metrics = None
                callback({name: math.nan if it is None else it for name, it in row.items()})
                self.on_metrics = callback
                self.answers.write(b"\n")
            case {"bar": state} if self.bar:
                self.bar.draw(**state)
            case {"result": text} if text.startswith("{"):
                self.result = json.loads(text)
            case {"error": text}:
                self.error = text

    def stop(self) -> None:
        """Has it save and end. A second Ctrl-C kills it, which spoils no checkpoint."""
        if self.process.returncode is not None:
            return
        try:
            self.answers.write(b"stop\n")
            self.follow()
            if self.error is not None:
                print(f"error: {self.error}", file=sys.stderr)
        except BaseException:
            self.process.kill()
            self.close()
            raise

    def close(self) -> None:
        self.process.wait()
        for pipe in filter(None, [self.its_stdin, self.answers, self.process.stdout]):
            pipe.close()
        if self.bar:
            self.bar.clear()

    def outcome(self, command: str, key: str) -> dict[str, Any]:
        status = self.process.returncode
        if self.error is not None:
            raise (InputError if status == 2 else Error)(self.error)
        if status in (-signal.SIGINT, 128 + signal.SIGINT):
            raise KeyboardInterrupt
        if status != 0:
            ending = [f"{command} {how_it_ended(status)}\n"]
            ending += [] if self.result else self.last_lines
            raise Error("".join(ending).rstrip())
        if key not in self.result:
            raise InputError(
                f"these options have {command} do another job\n"
                "  help: give them to the `flashover` command instead"
            )
        return self.result


def how_it_ended(status: int) -> str:
    if status == -9:
        return "was killed, as the system does when memory runs out\n  help: lower batch_size"
    if status < 0 or 128 < status <= 192:
        return f"was stopped by signal {abs(status) % 128}"
    return f"has failed with status {status}"
