"""Fine-tuning with no tuning: Flashover's defaults beside fastai and logistic regression.

Usage: python benches/peers/finetune.py SOURCES

SOURCES holds the data sets that `finetune_jobs.py` names. Each seed draws a job's images anew. The
sides run in turn, each in processes of its own, and a time includes scoring the unseen images.
"""

import argparse
import os
import shlex
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from binary import KEEP_MEMORY, flashover, run_json
from finetune_jobs import REPORTED, TUNING, build

SIDES = ["flashover", "frozen", "regression", "fastai"]
JOBS = REPORTED | TUNING


@dataclass
class Outcome:
    top1: float
    seconds: float
    imports: float = 0.0
    """The part of that which Python took to start."""


def run_flashover(job: Path, options: list[str]) -> Outcome:
    start, out = time.perf_counter(), job / "run"
    run_json(flashover(), "fit", job / "images", "--pretrained", "--out", out, "--json", *options)
    top1 = run_json(flashover(), "test", job / "unseen", "--weights", out, "--json")["top1"]
    outcome = Outcome(top1, time.perf_counter() - start)
    shutil.rmtree(out)
    return outcome


def run_side(side: str, job: Path, size: int, seed: int, arguments: argparse.Namespace) -> Outcome:
    if side in ("flashover", "frozen"):
        options = [f"--arch={arguments.arch}", f"--image-size={size}", f"--seed={seed}"]
        options += ["--freeze=backbone"] if side == "frozen" else []
        return run_flashover(job, options + shlex.split(arguments.options))
    start, script = time.perf_counter(), Path(__file__).with_name("finetune_peers.py")
    command = [sys.executable, script, side, job, f"{arguments.arch}.a1_in1k", size, seed]
    result = run_json(*command, env={**os.environ, **KEEP_MEMORY})
    seconds = time.perf_counter() - start
    return Outcome(result["top1"], seconds, seconds - result["seconds"])


def cell(outcomes: list[Outcome]) -> str:
    top1, seconds = mean(it.top1 for it in outcomes), mean(it.seconds for it in outcomes)
    imports = mean(it.imports for it in outcomes)
    return f"{top1:.1f} ({seconds:.1f} s{f', {imports:.1f} of imports' if imports else ''})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(REPORTED))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--arch", choices=["resnet18", "resnet50"], default="resnet18")
    parser.add_argument("--options", default="", help="further options of `fit`, to try them out")
    arguments = parser.parse_args()

    # No side pays for the build or the download.
    run_json(flashover(), "summary", "--pretrained", "--arch", arguments.arch, "--json")
    outcomes: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
    for seed in arguments.seeds:
        for name in arguments.jobs:
            with tempfile.TemporaryDirectory() as folder:
                build(JOBS[name], arguments.sources, Path(folder), seed)
                for side in arguments.sides:
                    outcome = run_side(side, Path(folder), JOBS[name].size, seed, arguments)
                    print(f"{name}, seed {seed}, {side}: {cell([outcome])}", flush=True)
                    outcomes[name, side].append(outcome)
                    outcomes["mean", side].append(outcome)

    print("\n| Job |", " | ".join(arguments.sides), "|")
    for name in [*arguments.jobs, "mean"]:
        print(f"| {name} |", " | ".join(cell(outcomes[name, it]) for it in arguments.sides), "|")


if __name__ == "__main__":
    main()
