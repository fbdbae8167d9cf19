"""Checks a GPU against the CPU, trains the demo on it, and times it beside PyTorch.

It needs only Python and a binary, named by FLASHOVER_BIN.
PyTorch is timed if it is installed. What does not fit into --minutes is reported as not run.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from binary import CommandFailed, flashover, run_json

DEMO_ACCURACY = 85.0
FAILURES = (subprocess.TimeoutExpired, CommandFailed, RuntimeError)
binary = partial(flashover, sees_cards=True)


class Budget:
    """Runs commands until a deadline."""

    def __init__(self, minutes: float) -> None:
        self.end = time.monotonic() + 60 * minutes

    def run(self, *command: object, share: float = 1.0) -> dict[str, Any]:
        """The JSON that a command prints, within this share of the time that is left."""
        seconds = max(0.0, share * (self.end - time.monotonic()))
        return run_json(*command, timeout=seconds)


def check(budget: Budget, device: str) -> str:
    command = ("devices", "--check", "--device", device, "--json")
    precisions = budget.run(binary(), *command, share=0.6)["precisions"]
    return f"{sum(map(len, precisions.values()))} cases agree with the CPU"


def train_demo(budget: Budget, device: str) -> str:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as run:
        place = ("--device", device, "--strict-device", "--out", run, "--json")
        top1 = budget.run(binary(), "fit", "--seed", 0, *place, share=0.3)["best_top1"]
    if top1 < DEMO_ACCURACY:
        raise RuntimeError(f"only {top1:.1f}%")
    return f"{top1:.1f}% in {time.monotonic() - start:.0f} s, with tuning"


def time_steps(
    budget: Budget, options: argparse.Namespace, arch: str, precision: str, share: float
) -> str:
    shape = ("--batch-size", options.batch_size, "--image-size", options.image_size)
    work = ("--arch", arch, "--precision", precision, *shape)
    place = ("--device", options.device, "--strict-device", "--json")
    result = budget.run(binary(), "bench", "train", *work, *place, share=share)
    ours = options.batch_size / result["step_ms"]["median"] * 1e3
    if not importlib.util.find_spec("torchvision"):
        return f"{ours:.0f} img/s; PyTorch is not installed"
    peer = Path(__file__).with_name("torch_gpu_steps.py")
    rates, missing = [], ""
    for mode in ("eager", "compile"):
        try:
            result = budget.run(sys.executable, peer, *work, "--mode", mode, share=share / 2)
            rates.append((result["images_per_second"], mode))
        except FAILURES as error:
            missing += f"; {mode}: {cause(error)}"
    if not rates:
        return f"{ours:.0f} img/s; no figure for PyTorch{missing}"
    best, mode = max(rates)
    return f"{ours:.0f} img/s, {ours / best:.2f}× PyTorch's {best:.0f} ({mode}){missing}"


def cause(error: BaseException) -> str:
    if isinstance(error, subprocess.TimeoutExpired):
        return "not run to its end, for lack of time"
    # Flashover's errors may end with help, and a traceback ends with its cause.
    lines = str(error).strip().splitlines()
    return next((line for line in lines if line.startswith("error:")), lines[-1])


def report(name: str, work: Callable[[], str]) -> bool:
    """Prints the outcome of `work`, and returns whether it had one."""
    try:
        print(f"{name}: {work()}", flush=True)
    except FAILURES as error:
        print(f"{name}: FAILED: {cause(error)}", flush=True)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="as `flashover devices` names it; the default GPU")
    parser.add_argument("--check", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--time", nargs="*", default=["resnet18", "resnet50"])
    parser.add_argument("--demo", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--minutes", type=float, default=9.5)
    options = parser.parse_args()

    budget = Budget(options.minutes)
    gpus = budget.run(binary(), "devices", "--json")["devices"][1:]
    chosen = [g for g in gpus if (g["name"] == options.device if options.device else g["default"])]
    if not chosen:
        raise SystemExit(f"no such GPU; this binary sees {[gpu['name'] for gpu in gpus]}")
    gpu = chosen[0]
    options.device = gpu["name"]
    print(f"{gpu['name']}: {gpu['model']}", flush=True)

    passed = []
    if options.check:
        passed.append(report("the check", partial(check, budget, options.device)))
    if options.demo:
        passed.append(report("the demo", partial(train_demo, budget, options.device)))
    cases = [(arch, precision) for arch in options.time for precision in gpu["precisions"]]
    for index, (arch, precision) in enumerate(cases):
        share = min(1.0, 1.5 / (len(cases) - index))
        timing = partial(time_steps, budget, options, arch, precision, share)
        passed.append(report(f"{arch} in {precision}", timing))
    if not all(passed):
        raise SystemExit("Tuning results are kept, so a second run gets further in the same time.")


if __name__ == "__main__":
    main()
