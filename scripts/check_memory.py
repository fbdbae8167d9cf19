"""Trains for 10,000 steps, and checks that the resident memory does not grow. It needs Linux.

Options after the binary go to `flashover fit`.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# A hundred epochs, each with a validation, checkpoints and a row of the logs for every step.
RECIPE = (
    "--arch smallnet --image-size 8 -b 4 --seed 1 -p 1 --lr 0.001 --optimizer adamw --ema 0.9 "
    "--augment modern --mixup 0.5 --limit-train-batches 100 --limit-val-batches 10 --epochs 100"
)
STEPS = 10_000
PERIOD = 1_000
ALLOWED_GROWTH = 0.02


def resident_mib(pid: int) -> float:
    """What the process has allocated and touched. Pages of the binary come and go."""
    status = Path(f"/proc/{pid}/status").read_text()
    found = re.search(r"RssAnon:\s*(\d+)", status)
    return int(found[1]) / 1024 if found else 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("options", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    peaks = [0.0] * (STEPS // PERIOD)
    with tempfile.TemporaryDirectory() as run:
        command = [given.binary, "fit", *RECIPE.split(), *given.options, "--out", run]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            assert process.stderr is not None
            steps, line = 0, ""
            for line in process.stderr:
                if re.search(r"\] +step \d+", line) and steps < STEPS:
                    period = steps // PERIOD
                    peaks[period] = max(peaks[period], resident_mib(process.pid))
                    steps += 1
    if process.returncode != 0 or steps < STEPS:
        sys.exit(f"it exited {process.returncode} after {steps} steps: {line}")
    print(f"peak MiB in each {PERIOD:,} steps:", *(f"{peak:.1f}" for peak in peaks))
    # The allocator's pools fill up at first.
    half = len(peaks) // 2
    growth = max(peaks[half:]) / max(peaks[:half]) - 1
    print(f"the second half's peak is {growth:+.1%} against the first's")
    if growth > ALLOWED_GROWTH:
        sys.exit("memory grows")


if __name__ == "__main__":
    main()
