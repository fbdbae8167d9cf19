"""Times Flashover's input pipeline against torchvision's DataLoader, in alternating rounds.

Usage: python benches/peers/data.py FOLDER

FOLDER holds JPEGs, at any depth. Each side reads them with a random resized crop to 224 px and
a flip, on the same number of workers and without a cache of decoded images.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import torch
from binary import flashover, run_json
from torch.utils.data import DataLoader
from torch_recipe import NORMALIZE
from torchvision import datasets, io, transforms
from torchvision.transforms import v2

BATCH = 32
WARMUP = 10


def usual(root: Path) -> datasets.ImageFolder:
    """As the ImageNet reference script has it: Pillow, and normalised floats."""
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), *NORMALIZE]
    return datasets.ImageFolder(root, transforms.Compose(steps))


def decode(path: str) -> torch.Tensor:
    image: torch.Tensor = io.decode_image(io.read_file(path), io.ImageReadMode.RGB)
    return image


def tuned(root: Path) -> datasets.ImageFolder:
    """No Pillow and no floats: bytes from the decoder to the batch, as in Flashover."""
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    return datasets.ImageFolder(root, v2.Compose(steps), loader=decode)


def time_torchvision(dataset: datasets.ImageFolder, workers: int, batches: int) -> float:
    stream = iter(DataLoader(dataset, BATCH, shuffle=True, num_workers=workers))
    for _ in islice(stream, WARMUP):
        pass
    start = time.perf_counter()
    images = sum(len(labels) for _, labels in islice(stream, batches))
    return images / (time.perf_counter() - start)


def time_flashover(root: Path, workers: int, batches: int) -> float:
    command = [flashover(), "bench", "data", str(root), "--json", "--cache=none"]
    command += ["--augment=imagenet", "--image-size=224", f"--batch-size={BATCH}"]
    command += [f"--workers={workers}", f"--bench-warmup={WARMUP}", f"--bench-iterations={batches}"]
    return float(run_json(*command)["images_per_second"])


def link_epoch(source: Path, root: Path, images: int) -> None:
    """Makes one epoch long enough for a round, so that no side restarts its workers."""
    files = sorted(path for path in source.rglob("*") if path.suffix.lower() in {".jpg", ".jpeg"})
    if not files:
        raise SystemExit(f"{source} holds no JPEGs")
    (root / "all").mkdir()
    spread = files[:: max(1, len(files) // images)]
    for number, file in enumerate(islice(cycle(spread), images)):
        (root / "all" / f"{number}.jpg").symlink_to(file.resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--batches", type=int, default=80)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        link_epoch(args.folder, root, BATCH * (2 * WARMUP + args.batches))
        sides: dict[str, Callable[[], float]] = {
            "Flashover": lambda: time_flashover(root, args.workers, args.batches),
            "torchvision, usual": lambda: time_torchvision(usual(root), args.workers, args.batches),
            "torchvision, tuned": lambda: time_torchvision(tuned(root), args.workers, args.batches),
        }
        best = dict.fromkeys(sides, 0.0)
        for number in range(args.rounds):
            for name, side in sides.items():
                speed = side()
                best[name] = max(best[name], speed)
                print(f"round {number}: {name:<19} {speed:7.0f} img/s", flush=True)

    ours = best.pop("Flashover")
    print(f"\nbest of {args.rounds} rounds, {args.workers} workers")
    print(f"{'Flashover':<19} {ours:7.0f} img/s")
    for name, speed in best.items():
        print(f"{name:<19} {speed:7.0f} img/s   Flashover is {ours / speed:.2f}x")


if __name__ == "__main__":
    main()
