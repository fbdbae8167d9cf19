"""Compares two single-thread ranks with one, and with PyTorch's DDP on Gloo. Linux only.

The sides take turns, and each one's figure is the median step of its best round. FLASHOVER_BIN
must name a binary with the feature gloo. Given the output of the example `buckets`, it also
projects the efficiency of more ranks.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import projection
from binary import KEEP_MEMORY, flashover, run_json

RANKS = 2
IMAGE_SIZE = 224


class Ddp:
    """The processes of torch_ddp.py. They sleep between their turns."""

    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.steps = options.steps
        command = [
            sys.executable,
            str(Path(__file__).with_name("torch_ddp.py")),
            *work(options),
            f"--url=file://{stack.enter_context(tempfile.TemporaryDirectory())}/store",
            f"--world-size={RANKS}",
            *["--variants", *options.variants],
        ]
        env = os.environ | KEEP_MEMORY | {"GLOO_SOCKET_IFNAME": "lo"}
        self.ranks = []
        for rank in range(RANKS):
            words, pipe = [*command, f"--rank={rank}"], subprocess.PIPE
            process = subprocess.Popen(words, env=env, stdin=pipe, stdout=pipe, text=True)
            self.ranks.append(stack.enter_context(process))
            stack.callback(process.kill)
        self.version = json.loads(self.answer())["torch"]

    def answer(self) -> str:
        """Rank 0's next line, once every rank has printed its own."""
        lines = [rank.stdout.readline() if rank.stdout else "" for rank in self.ranks]
        if not all(lines):
            raise SystemExit("a rank of PyTorch has failed")
        return str(lines[0])

    def step_ms(self, variant: str) -> float:
        for rank in self.ranks:
            print(variant, self.steps, file=rank.stdin, flush=True)
        return float(json.loads(self.answer())["step_ms"]["median"])


def work(options: argparse.Namespace) -> list[str]:
    batch = f"--batch-size={options.batch_size}"
    return [f"--arch={options.arch}", batch, f"--image-size={IMAGE_SIZE}"]


def step_ms(options: argparse.Namespace, ranks: int) -> float:
    counts = [f"--bench-warmup={options.warmup}", f"--bench-iterations={options.steps}"]
    machine = ["--device=cpu", "--threads=1", f"--world-size={ranks}"]
    result = run_json(flashover(), "bench", "train", *work(options), *counts, *machine, "--json")
    return float(result["step_ms"]["median"])


def unconnected_step_ms(options: argparse.Namespace) -> float:
    """The slower of two runs at once: what sharing caches and memory costs, with nothing sent."""
    with ThreadPoolExecutor(RANKS) as pool:
        return max(pool.map(partial(step_ms, options), [1] * RANKS))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--arch", default="resnet50")
    add("--batch-size", type=int, default=32, help="of one rank")
    add("--variants", nargs="+", choices=["eager", "compiled"], default=["eager", "compiled"])
    add("--rounds", type=int, default=3, help="0 only fills the cache of torch.compile")
    add("--warmup", type=int, default=1, help="untimed steps each time that Flashover starts")
    add("--steps", type=int, default=3, help="timed steps in a round")
    add("--buckets", type=Path, help="a file with what the example `buckets` printed")
    return parser.parse_args()


def main() -> None:
    options = parse()
    with ExitStack() as stack:
        ddp = Ddp(options, stack)
        print(f"PyTorch {ddp.version} is warm", file=sys.stderr)
        if not options.rounds:
            return
        sides: dict[str, Callable[[], float]] = {
            "One rank": partial(step_ms, options, 1),
            "Two ranks": partial(step_ms, options, RANKS),
            "Two runs, unconnected": partial(unconnected_step_ms, options),
        }
        sides |= {f"PyTorch's DDP, {it}": partial(ddp.step_ms, it) for it in options.variants}
        rounds = []
        for _ in range(options.rounds):
            rounds.append({side: run() for side, run in sides.items()})
            print(json.dumps(rounds[-1]), file=sys.stderr)

    best = {side: min(each[side] for each in rounds) for side in sides}
    print("| Side | Step, ms | Images a second | Of twice one rank |\n|---|--:|--:|--:|")
    for side, ms in best.items():
        alone = side == "One rank"
        rate = (1 if alone else RANKS) * options.batch_size / ms * 1e3
        share = "" if alone else f"{best['One rank'] / ms:.0%}"
        print(f"| {side} | {ms:.0f} | {rate:.1f} | {share} |")
    if options.buckets:
        summary = run_json(flashover(), "summary", f"--arch={options.arch}", "--json")
        buckets = json.loads(options.buckets.read_text())
        print("\n" + projection.table(buckets, 4 * summary["parameters"], best["One rank"]))


if __name__ == "__main__":
    main()
