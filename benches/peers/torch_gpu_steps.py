"""Times tuned PyTorch's training step on a GPU, and prints JSON. gpu.py runs it."""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import torch
from models import Output, build, training_loss

TYPES = {"32": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
WARMUP, STEPS = 5, 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", required=True)
    parser.add_argument("--precision", choices=TYPES, required=True)
    parser.add_argument("--mode", choices=["eager", "compile"], required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--image-size", type=int, required=True)
    options = parser.parse_args()
    device = torch.accelerator.current_accelerator(check_available=True)
    if device is None:
        raise SystemExit("PyTorch sees no GPU")

    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    model = build(options.arch, 1000, options.image_size).to(device)
    model.to(memory_format=torch.channels_last)
    forward: Callable[[torch.Tensor], Output] = model
    if options.mode == "compile":
        forward = torch.compile(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4)
    scaler = torch.amp.GradScaler(device.type, enabled=options.precision == "16-mixed")
    images = torch.randn(options.batch_size, 3, options.image_size, options.image_size)
    images = images.to(device, memory_format=torch.channels_last)
    labels = torch.randint(1000, (options.batch_size,), device=device)

    seconds = []
    for _ in range(WARMUP + STEPS):
        start = time.perf_counter()
        with torch.autocast(device.type, TYPES[options.precision], options.precision != "32"):
            loss = training_loss(options.arch, forward(images), labels)
        optimizer.zero_grad()
        torch.autograd.backward(scaler.scale(loss))
        scaler.step(optimizer)
        scaler.update()
        torch.accelerator.synchronize()
        seconds.append(time.perf_counter() - start)
    rate = options.batch_size / statistics.median(seconds[WARMUP:])
    print(json.dumps({"images_per_second": rate}))


if __name__ == "__main__":
    main()
