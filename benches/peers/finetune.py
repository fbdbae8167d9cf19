"""Fine-tunes pretrained `resnet18` on a few hundred images, in Flashover and in PyTorch.

Usage: python benches/peers/finetune.py FOLDER

FOLDER holds CIFAR-10 as class folders under train/ and test/. Flashover runs with its defaults but
for the image size, and PyTorch's side spells them out. The two draw different random numbers, so
compare the gap with the spread between seeds (`--seeds 0 1 2`).
"""

import argparse
import math
import tempfile
import time
from pathlib import Path
from statistics import mean

import torch
from binary import flashover, run_json
from huggingface_hub import hf_hub_download
from models import build
from safetensors.torch import load_file
from torch_recipe import NORMALIZE, score, train
from torchvision import datasets, transforms

BATCH = 32
EPOCHS = 15
LR = 0.1 * BATCH / 256 / 10
WEIGHT_DECAY = 1e-4


def link_subset(source: Path, target: Path, per_class: int) -> None:
    for folder in source.iterdir():
        (target / folder.name).mkdir(parents=True)
        for path in sorted(folder.iterdir())[:per_class]:
            (target / folder.name / path.name).symlink_to(path.resolve())


def flashover_scores(data: Path, size: int, lr: float | None, seed: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        # Only the last epoch's score is compared, and validating changes no weight.
        options = [f"--image-size={size}", f"--seed={seed}", f"--check-val-every-n-epoch={EPOCHS}"]
        options += [f"--lr={lr}"] if lr else []
        command = [flashover(), "fit", data, "--pretrained", f"--out={folder}/run", "--json"]
        metrics = run_json(*command, *options)["metrics"]
    return metrics["val_top1"], metrics["val_loss"]


def pytorch_scores(data: Path, size: int, lr: float | None, seed: int) -> tuple[float, float]:
    torch.manual_seed(seed)
    # At another size than the weights' own, Flashover leaves thumbnails uncropped.
    resize = math.floor(size / 0.95) if size == 224 else size
    crop = [
        transforms.Resize(resize, transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(size),
    ]
    augment = [transforms.RandomCrop(size, math.ceil(size / 8)), transforms.RandomHorizontalFlip()]
    train_set = datasets.ImageFolder(data / "train", transforms.Compose(crop + augment + NORMALIZE))
    test_set = datasets.ImageFolder(data / "test", transforms.Compose(crop + NORMALIZE))

    model = build("resnet18", len(train_set.classes))
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    head = {name: value for name, value in model.state_dict().items() if name.startswith("fc.")}
    model.load_state_dict(weights | head)
    train(model, train_set, BATCH, EPOCHS, lr or LR, WEIGHT_DECAY)
    return score(model, test_set, BATCH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--per-class", type=int, default=30, help="training images of each class")
    parser.add_argument("--image-size", type=int, default=96)
    parser.add_argument("--lr", type=float, help="in place of the default rate")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()

    flashover()
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        link_subset(arguments.folder / "train", data / "train", arguments.per_class)
        link_subset(arguments.folder / "test", data / "test", 100)
        for side, scores in [("flashover", flashover_scores), ("pytorch", pytorch_scores)]:
            accuracies = []
            for seed in arguments.seeds:
                start = time.perf_counter()
                top1, loss = scores(data, arguments.image_size, arguments.lr, seed)
                seconds = time.perf_counter() - start
                result = f"top-1 {top1:.1f}, loss {loss:.4f}, {seconds:.0f} s"
                print(f"{side:10} seed {seed}: {result}", flush=True)
                accuracies.append(top1)
            print(f"{side:10} mean top-1 {mean(accuracies):.1f}", flush=True)


if __name__ == "__main__":
    main()
