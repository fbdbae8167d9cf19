"""Holds `--recipe cifar-fast` against its twin in PyTorch: the speed of a step, and the accuracy.

FOLDER holds CIFAR-10 as class folders under train/ and test/. The two sides draw different random
numbers, so compare the gap with the spread between seeds.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from binary import KEEP_MEMORY, flashover, run_json

RECIPE = ["--recipe=cifar-fast", "--device=cpu", "--json"]


def twin(folder: Path, *options: str) -> dict[str, Any]:
    script = Path(__file__).with_name("torch_airbench.py")
    return run_json(sys.executable, script, folder, *options, env=os.environ | KEEP_MEMORY)


def compare_speed(folder: Path, rounds: int, steps: int) -> None:
    counts = ["--bench-warmup=1", f"--bench-iterations={steps}"]
    sides: dict[str, Callable[[], dict[str, Any]]] = {
        "Flashover": partial(run_json, flashover(), "bench", "train", folder, *RECIPE, *counts),
        "PyTorch, eager": partial(twin, folder, f"--steps={steps}"),
        "PyTorch, compiled": partial(twin, folder, f"--steps={steps}", "--compiled"),
    }
    times = [[run()["step_ms"]["median"] for run in sides.values()] for _ in range(rounds)]
    best = [min(side) for side in zip(*times, strict=True)]
    for name, milliseconds in zip(sides, best, strict=False):
        print(f"{name}: {milliseconds / 1e3:.2f} s a step, {milliseconds / best[0]:.2f}x")


def our_score(folder: Path, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        run_json(
            flashover(), "fit", folder, *RECIPE, "--val-split=0", f"--seed={seed}", "--out", run
        )
        return run_json(flashover(), "test", folder, *RECIPE, "--weights", run)


def compare_accuracy(folder: Path, seed: int) -> None:
    for name, run in [
        ("Flashover", partial(our_score, folder, seed)),
        ("PyTorch", partial(twin, folder, f"--seed={seed}")),
    ]:
        start = time.perf_counter()
        top1 = run()["top1"]
        print(f"seed {seed}: {name} {top1:.2f}% in {time.perf_counter() - start:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=2, help="of timing; the best counts")
    parser.add_argument("--steps", type=int, default=2, help="timed steps in a round")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0], help="a whole run for each")
    options = parser.parse_args()
    compare_speed(options.folder, options.rounds, options.steps)
    for seed in options.seeds:
        compare_accuracy(options.folder, seed)


if __name__ == "__main__":
    main()
