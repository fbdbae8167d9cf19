"""One rank of PyTorch's side of ddp.py: it warms up once, and then times steps on request.

It talks as torch_steps.py does. Every rank must be sent every line.
"""

import argparse
import json
import statistics
import sys

import torch
from models import build
from torch.nn.parallel import DistributedDataParallel
from torch_steps import milliseconds, stepper

WARMUP_STEPS = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ["arch", "url"]:
        parser.add_argument(f"--{option}", required=True)
    for option in ["batch-size", "image-size", "rank", "world-size"]:
        parser.add_argument(f"--{option}", type=int, required=True)
    parser.add_argument("--variants", nargs="+", choices=["eager", "compiled"], required=True)
    parser.set_defaults(mode="train", precision="32", channels_last=True)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", options.url, rank=options.rank, world_size=options.world_size
    )
    steps = {}
    for variant in options.variants:
        model = build(options.arch, 1000, options.image_size).train()
        # Before DDP lays out its buckets. Its two options each save it a copy.
        model = model.to(memory_format=torch.channels_last)
        ddp = DistributedDataParallel(
            model, forward_sync_buffers=False, gradient_as_bucket_view=True
        )
        steps[variant] = stepper(ddp, variant, options)
        for _ in range(WARMUP_STEPS):
            steps[variant]()
    print(json.dumps({"torch": torch.__version__}), flush=True)

    for line in sys.stdin:
        variant, count = line.split()
        median = statistics.median(milliseconds(steps[variant]) for _ in range(int(count)))
        print(json.dumps({"step_ms": {"median": median}}), flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
