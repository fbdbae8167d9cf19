"""Trains `smallnet` on CIFAR-10 with one recipe, in Flashover and in PyTorch.

Usage: python benches/peers/accuracy.py FOLDER

FOLDER holds CIFAR-10 as class folders under train/ and test/. The two sides draw different
random numbers, so compare the gap with the spread between seeds (`--seeds 0 1 2`).
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import mean

import torch
from binary import flashover, run_json
from models import build
from torch_recipe import NORMALIZE, score, train
from torchvision import datasets, transforms

BATCH = 128
LR = 0.1
WEIGHT_DECAY = 5e-4


def flashover_top1(data: Path, epochs: int, seed: int) -> float:
    recipe = {
        "arch": "smallnet",
        "image-size": 32,
        "resize": 32,
        "augment": "cifar",
        "batch-size": BATCH,
        "optimizer": "sgd",
        "lr": LR,
        "weight-decay": WEIGHT_DECAY,
        "schedule": "cosine",
        "epochs": epochs,
        "seed": seed,
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [flashover(), "fit", str(data), "--json", f"--out={folder}/run"]
        command += [f"--{name}={value}" for name, value in recipe.items()]
        return float(run_json(*command)["metrics"]["val_top1"])


def pytorch_top1(data: Path, epochs: int, seed: int) -> float:
    torch.manual_seed(seed)
    augment = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
    train_set = datasets.ImageFolder(data / "train", transforms.Compose(augment + NORMALIZE))
    test_set = datasets.ImageFolder(data / "test", transforms.Compose(NORMALIZE))

    model = build("smallnet", len(train_set.classes))
    train(model, train_set, BATCH, epochs, LR, WEIGHT_DECAY)
    return score(model, test_set, BATCH)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()

    flashover()  # Built before any clock starts.
    ours, theirs = [], []
    for seed in args.seeds:
        start = time.perf_counter()
        ours.append(flashover_top1(args.folder, args.epochs, seed))
        middle = time.perf_counter()
        print(f"seed {seed}: Flashover {ours[-1]:.2f}% in {middle - start:.0f} s", flush=True)
        theirs.append(pytorch_top1(args.folder, args.epochs, seed))
        seconds = time.perf_counter() - middle
        print(f"seed {seed}: PyTorch   {theirs[-1]:.2f}% in {seconds:.0f} s", flush=True)
    gap = mean(ours) - mean(theirs)
    print(f"Flashover {mean(ours):.2f}%, PyTorch {mean(theirs):.2f}%: {gap:+.2f} points")


if __name__ == "__main__":
    main()
