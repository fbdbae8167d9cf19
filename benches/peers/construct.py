"""Compares `flashover bench construct` with building the same replicas in PyTorch.

Each side initialises one model, copies it, and gives each replica gradients, Nesterov momentum and
a step schedule, all in memory. PyTorch's time and peak memory leave out its imports. Two more rows
show the machine's limit: "page faults alone" only gets as many bytes from the kernel, in huge pages
and on as many threads, and "memset alone" also writes them once. Every round is a new process, the
sides alternate, and each figure is from the side's best round. Linux only.

A virtual machine may hand free memory back to its host within seconds, and the next touch then
costs several times as much. So another process writes and frees enough just before each timing.
"""

import argparse
import copy
import json
import mmap
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from binary import flashover, run_json

PHASES = ["initialise", "copy", "buffers", "schedule"]
# Weights, gradients and momentum, in f32.
BYTES_PER_PARAMETER = 12


def peak_rss_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def wake_memory(size: int) -> None:
    run_json(sys.executable, __file__, "--side=memset", f"--bytes={size * 3 // 2}")


def build_in_pytorch(arch: str, replicas: int, threads: int, size: int) -> dict[str, object]:
    # Here, so that the other sides' processes do without it.
    import torch
    from models import build

    torch.set_num_threads(threads)
    phases: dict[str, float] = {}

    @contextmanager
    def phase(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        phases[name] = time.perf_counter() - start

    def allocate(model: torch.nn.Module) -> torch.optim.SGD:
        optimizer = torch.optim.SGD(
            model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-4, nesterov=True
        )
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter)
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer

    # The first optimizer imports more of PyTorch, which is not to be timed.
    torch.optim.lr_scheduler.StepLR(allocate(copy.deepcopy(torch.nn.Linear(256, 256))), 30)
    wake_memory(size)
    imported = peak_rss_bytes()
    with phase("initialise"):
        first = build(arch, 1000)
    with phase("copy"):
        models = [first, *(copy.deepcopy(first) for _ in range(replicas - 1))]
    with phase("buffers"):
        optimizers = [allocate(model) for model in models]
    with phase("schedule"):
        schedules = [torch.optim.lr_scheduler.StepLR(each, 30) for each in optimizers]
    return {
        "seconds": sum(phases.values()),
        "replicas": len(schedules),
        "parameters": sum(parameter.numel() for parameter in first.parameters()),
        "phases": phases,
        "peak_rss_bytes": peak_rss_bytes() - imported,
    }


def new_memory(size: int, threads: int, stride: int) -> dict[str, object]:
    """Stores into every `stride`-th of `size` bytes of new huge pages."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    shares = np.array_split(np.frombuffer(memory, np.uint8), threads)

    def fill(thread: int) -> None:
        # NumPy lets the other threads run meanwhile.
        shares[thread][::stride] = 0

    before, start = peak_rss_bytes(), time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, range(threads)))
    seconds, peak = time.perf_counter() - start, peak_rss_bytes() - before
    return {"seconds": seconds, "phases": {}, "peak_rss_bytes": peak}


def compare(replicas: int, options: argparse.Namespace) -> None:
    shared = [f"--arch={options.arch}", f"--devices={replicas}", f"--threads={options.threads}"]
    ours = [flashover(), "bench", "construct", *shared, "--nesterov", "--schedule=step"]
    parameters = run_json(flashover(), "summary", shared[0], "--json")["parameters"]
    size = replicas * parameters * BYTES_PER_PARAMETER
    script = [sys.executable, __file__, *shared, f"--bytes={size}"]
    sides: dict[str, tuple[list[str], dict[str, str]]] = {
        "Flashover": ([*ours, "--device=cpu", "--json"], {}),
        "PyTorch": ([*script, "--side=pytorch"], {}),
        "PyTorch, huge pages": ([*script, "--side=pytorch"], {"THP_MEM_ALLOC_ENABLE": "1"}),
        "memset alone": ([*script, "--side=memset"], {}),
        "page faults alone": ([*script, "--side=faults"], {}),
    }

    def measure(side: str) -> dict[str, Any]:
        line, env = sides[side]
        # PyTorch's side does so itself, after its imports.
        if "--side=pytorch" not in line:
            wake_memory(size)
        return run_json(*line, env=dict(os.environ) | env)

    rounds = [{side: measure(side) for side in sides} for _ in range(options.rounds)]
    best = {side: min((r[side] for r in rounds), key=lambda x: x["seconds"]) for side in sides}
    if best["PyTorch"]["parameters"] != parameters:
        raise SystemExit(f"the sides' models differ: {best}")

    print(f"\n{replicas} × {options.arch}, {options.threads} threads, {size >> 20} MiB of buffers")
    columns = "".join(f"{name:>11}" for name in [*PHASES, "total ms", "Flashover", "peak MiB"])
    print(f"{'':20}{columns}  ms of each round")
    for side, result in best.items():
        phases = "".join(f"{1e3 * seconds:11.0f}" for seconds in result["phases"].values())
        total, ratio = 1e3 * result["seconds"], result["seconds"] / best["Flashover"]["seconds"]
        peak = result["peak_rss_bytes"] >> 20
        each = " ".join(f"{1e3 * each[side]['seconds']:.0f}" for each in rounds)
        print(f"{side:20}{phases:44}{total:11.0f}{ratio:10.2f}x{peak:11}  {each}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="resnet50")
    parser.add_argument("--devices", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--side", choices=["pytorch", "memset", "faults"], help=argparse.SUPPRESS)
    parser.add_argument("--bytes", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side == "pytorch":
        result = build_in_pytorch(options.arch, options.devices[0], options.threads, options.bytes)
        print(json.dumps(result))
    elif options.side:
        stride = 1 if options.side == "memset" else mmap.PAGESIZE
        print(json.dumps(new_memory(options.bytes, options.threads, stride)))
    else:
        for replicas in options.devices:
            compare(replicas, options)


if __name__ == "__main__":
    main()
