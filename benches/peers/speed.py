"""Runs Flashover and its peers in alternating rounds, and prints the ratios of their speeds.

Each side's figure is the median step of its best round, because a shared machine's speed drifts.
Results are saved as they come, and speed_report.py turns them into tables and a chart. Linux only.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import speed_report
from binary import KEEP_MEMORY, flashover, run_json
from members import MEMBERS

Json = dict[str, Any]

HEADLINE = ["resnet18", "resnet50", "mobilenet_v2", "densenet121"]
HUB_SIZE = 224
RUNTIMES = ["onnxruntime", "openvino"]
AVX2 = {"FLASHOVER_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


@dataclass(frozen=True)
class Work:
    mode: str
    precision: str = "32"
    single_image: bool = False


WORKS = {
    "train": Work("train"),
    "train-bf16": Work("train", precision="bf16-mixed"),
    "infer": Work("infer"),
    "infer-1": Work("infer", single_image=True),
}


class Peer:
    """A process of torch_steps.py. It sleeps between its turns, so that it compiles only once."""

    def __init__(self, arguments: list[str], env: dict[str, str], stack: ExitStack) -> None:
        command = [sys.executable, str(Path(__file__).with_name("torch_steps.py")), *arguments]
        self.process = stack.enter_context(
            subprocess.Popen(
                command,
                env=os.environ | env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        stack.callback(self.process.kill)

    def answer(self) -> Json:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"{self.process.args!r} exited with {self.process.wait()}")
        return dict(json.loads(line))

    def time(self, variant: str, steps: int) -> Json:
        print(variant, steps, file=self.process.stdin, flush=True)
        return self.answer()


class Case:
    """One work on one model, with all the sides that take turns at it."""

    def __init__(
        self, arch: str, name: str, image_size: int, options: argparse.Namespace, stack: ExitStack
    ) -> None:
        self.arch, self.name, self.work, self.options = arch, name, WORKS[name], options
        self.batch = 1 if self.work.single_image else options.batch_size
        self.steps = options.steps * (10 if self.work.single_image else 1)
        self.warmup = options.warmup * (5 if self.work.single_image else 1)
        self.arguments = [
            self.work.mode,
            f"--arch={arch}",
            f"--batch-size={self.batch}",
            f"--image-size={image_size}",
            f"--threads={options.threads}",
            f"--precision={self.work.precision}",
        ]
        theirs = [*self.arguments, f"--warmup={self.warmup}"]
        channels_last = [*theirs, "--channels-last"]
        is_tuned = options.peer == "tuned"
        variants = ["eager", "compiled"] if is_tuned else ["eager"]
        pytorch = Peer([*channels_last, "--variants", *variants], KEEP_MEMORY, stack)
        self.peers = dict.fromkeys(variants, pytorch)
        # Each runtime has a process of its own, since it has a pool of threads of its own.
        for runtime in RUNTIMES if is_tuned and self.work.mode == "infer" else []:
            self.peers[runtime] = Peer([*theirs, "--variants", runtime], KEEP_MEMORY, stack)
        has_memory_peer = is_tuned and name == "train" and options.rounds
        self.memory_peer = Peer(channels_last, {}, stack) if has_memory_peer else None

    def wait_until_warm(self) -> None:
        for peer in set(self.peers.values()):
            self.version = peer.answer()["torch"]
        self.peer_peak = None
        if self.memory_peer:
            self.memory_peer.answer()
            self.peer_peak = self.memory_peer.time("eager", 1)["peak_rss_bytes"]
            self.memory_peer.process.kill()

    def ours(self, *changes: str) -> Json:
        counts = [f"--bench-warmup={self.warmup}", f"--bench-iterations={self.steps}"]
        changed = {change.split("=")[0] for change in changes}
        kept = [word for word in self.arguments if word.split("=")[0] not in changed]
        return run_json(flashover(), "bench", *kept, *changes, *counts, "--device=cpu", "--json")

    def sides(self, photos: Path | None) -> dict[str, Callable[[], Json]]:
        sides: dict[str, Callable[[], Json]] = {"flashover": self.ours}
        sides |= {name: partial(peer.time, name, self.steps) for name, peer in self.peers.items()}
        if self.options.scaling and self.name in ["train", "infer-1"]:
            sides["one thread"] = partial(self.ours, "--threads=1")
        if self.name == "train" and self.arch in self.options.closer_look:
            for precision in ["bf16-mixed", "16-mixed"]:
                sides[precision] = partial(self.ours, f"--precision={precision}")
            if photos:
                real = [f"--path={photos}", "--cache=none", "--augment=imagenet"]
                sides["JPEGs"] = partial(self.ours, *real)
        return sides

    def measure(self, photos: Path | None) -> Json:
        sides = self.sides(photos)
        rounds = [{side: run() for side, run in sides.items()} for _ in range(self.options.rounds)]
        peaks = {side: max(each[side]["peak_rss_bytes"] for each in rounds) for side in sides}
        return {
            "arch": self.arch,
            "work": self.name,
            "batch_size": self.batch,
            "threads": self.options.threads,
            "isa": rounds[0]["flashover"]["isa"],
            "cpu": cpu_info("model name"),
            "torch": self.version,
            "peer": self.options.peer,
            "step_ms": {side: [it[side]["step_ms"]["median"] for it in rounds] for side in sides},
            "peak_bytes": {side: peaks[side] for side in sides if side not in self.peers},
            "peer_peak_bytes": self.peer_peak,
        }


def cpu_info(field: str) -> str:
    found = re.search(rf"^{field}\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""


def link_classes(folder: Path, root: Path) -> Path:
    """A data set in which each JPEG under `folder` is one of 1,000 classes."""
    photos = sorted(it for it in folder.rglob("*") if it.suffix.lower() in [".jpg", ".jpeg"])
    if not photos:
        raise SystemExit(f"{folder} holds no JPEGs")
    for index in range(1000):
        (root / f"train/{index}").mkdir(parents=True)
        (root / f"train/{index}/photo.jpg").symlink_to(photos[index % len(photos)].resolve())
    (root / "val").symlink_to(root / "train")
    return root


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--arch", nargs="+", default=HEADLINE)
    add("--families", action="store_true", help="a member of each family")
    add("--work", nargs="+", choices=WORKS, help="by default all, but bf16 only on a CPU with BF16")
    add("--peer", choices=["tuned", "eager"], default="tuned")
    add("--scaling", action="store_true", help="also time Flashover on one thread")
    add("--closer-look", nargs="+", default=[], metavar="ARCH", help="also in mixed precision")
    add("--photos", type=Path, help="a folder of JPEGs, to train the --closer-look models on too")
    add("--avx2", action="store_true", help="cap all but ONNX Runtime at AVX2")
    add("--batch-size", type=int, default=32)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=3, help="0 only fills the cache of torch.compile")
    add("--warmup", type=int, default=2, help="untimed steps each time that a side starts")
    add("--steps", type=int, default=3, help="timed steps in a round; ten times that at batch 1")
    add("--out", type=Path, help="a JSON file of results, whose other cases are kept")
    options = parser.parse_args()
    if options.photos and not options.closer_look:
        parser.error("--photos needs --closer-look")
    has_bf16 = "avx512_bf16" in cpu_info("flags").split() and not options.avx2
    options.work = options.work or [it for it in WORKS if has_bf16 or it != "train-bf16"]
    return options


def main() -> None:
    options = parse()
    os.environ.update(AVX2 if options.avx2 else {})
    models = run_json(flashover(), "models", "--json")["models"]
    sizes = {model["name"]: model["image_size"] for model in models}
    archs = list(MEMBERS) if options.families else options.arch
    if unknown := [arch for arch in archs if arch not in sizes and "/" not in arch]:
        raise SystemExit(f"there is no model called {unknown[0]}")
    earlier = speed_report.load(options.out) if options.out and options.out.exists() else []
    results = {(case["arch"], case["work"]): case for case in earlier}

    with tempfile.TemporaryDirectory() as scratch:
        photos = options.photos and link_classes(options.photos, Path(scratch))
        for arch in archs:
            size = sizes.get(arch, HUB_SIZE)
            with ExitStack() as stack:
                # A model's peers all start at once, since compiling keeps only one core busy.
                cases = [Case(arch, work, size, options, stack) for work in options.work]
                for case in cases:
                    case.wait_until_warm()
                for case in cases if options.rounds else []:
                    result = results[arch, case.name] = case.measure(photos)
                    print(speed_report.describe(result), file=sys.stderr)
                    if options.out:
                        speed_report.save(list(results.values()), options.out)
    print(speed_report.tables(list(results.values())))


if __name__ == "__main__":
    main()
