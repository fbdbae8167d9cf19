"""The peers' side of speed.py: a process that warms up once, and then times steps on request.

It prints a line when it is ready. Each line of input names a variant and a number of steps, and
the answer has the JSON keys of `flashover bench`.
"""

import argparse
import copy
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from models import build, training_loss
from runtimes import RUNTIMES, runtime_step
from torch._inductor import config as inductor


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["train", "infer"])
    parser.add_argument("--arch", required=True)
    for option in ["batch-size", "image-size", "threads", "warmup"]:
        parser.add_argument(f"--{option}", type=int, required=True)
    parser.add_argument("--precision", choices=["32", "bf16-mixed"], default="32")
    variants = ["eager", "compiled", *RUNTIMES]
    parser.add_argument("--variants", nargs="+", choices=variants, default=["eager"])
    parser.add_argument("--channels-last", action="store_true")
    return parser.parse_args()


def stepper(
    model: torch.nn.Module, variant: str, options: argparse.Namespace
) -> Callable[[], object]:
    images = torch.randn(options.batch_size, 3, options.image_size, options.image_size)
    if variant in RUNTIMES:
        return runtime_step(variant, model, images, options.threads)
    compiled = variant == "compiled"
    labels = torch.randint(1000, (options.batch_size,))
    if options.channels_last:
        model = model.to(memory_format=torch.channels_last)
        images = images.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0125, momentum=0.9, weight_decay=1e-4)
    forward: Callable[[torch.Tensor], Any] = torch.compile(model) if compiled else model
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=options.precision != "32")

    def train() -> None:
        with autocast:
            loss = training_loss(options.arch, forward(images), labels)
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()

    def infer() -> None:
        with torch.inference_mode(), autocast:
            forward(images)

    return train if options.mode == "train" else infer


def milliseconds(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    options = parse()
    torch.set_num_threads(options.threads)
    training = options.mode == "train"
    # Lets the compiler fold the norms and pack the weights once, as Flashover does.
    inductor.freezing = not training
    model = build(options.arch, 1000, options.image_size).train(training)
    first, *others = options.variants
    models = {first: model} | {variant: copy.deepcopy(model) for variant in others}
    steps = {name: stepper(twin, name, options) for name, twin in models.items()}
    for step in steps.values():
        for _ in range(options.warmup):
            step()
    print(json.dumps({"torch": torch.__version__}), flush=True)

    for line in sys.stdin:
        variant, count = line.split()
        median = statistics.median(milliseconds(steps[variant]) for _ in range(int(count)))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps({"step_ms": {"median": median}, "peak_rss_bytes": peak}), flush=True)


if __name__ == "__main__":
    main()
