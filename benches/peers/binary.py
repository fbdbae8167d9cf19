"""Building and running the flashover binary."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
# Has glibc keep freed memory, as Flashover's allocator does.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 << 30)}


class CommandFailed(SystemExit):
    """Ends the script with a command's stderr, unless it is caught."""


@cache
def flashover(sees_cards: bool = False) -> str:
    """The path in FLASHOVER_BIN, or that of a release build of this checkout.

    Unless it `sees_cards`, this hides them from all later commands, since the peers use the CPU.
    """
    if not sees_cards:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    if given := os.environ.get("FLASHOVER_BIN"):
        return given
    command = ["cargo", "build", "--release", "--bin", "flashover", "--message-format", "json"]
    output = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    paths = [json.loads(line).get("executable") for line in output.splitlines()]
    return str(next(filter(None, paths)))


def run_json(
    *command: object, env: dict[str, str] | None = None, timeout: float | None = None
) -> dict[str, Any]:
    """The JSON object that a command prints. Its stderr is shown only if it fails."""
    words = [str(word) for word in command]
    done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise CommandFailed(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr}")
    result: dict[str, Any] = json.loads(done.stdout)
    return result
