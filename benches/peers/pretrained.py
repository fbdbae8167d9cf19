"""Validates timm's ImageNet weights on the same files, in Flashover and in timm.

Usage: python benches/peers/pretrained.py FOLDER

FOLDER holds ImageNet images, in folders named by WordNet id or with names that begin with it.
Exits with 1 if the two top-1 accuracies are more than 0.3 points apart.
"""

import argparse
import re
import tempfile
from pathlib import Path

import timm
import torch
from binary import flashover, run_json
from timm.data.config import resolve_model_data_config
from timm.data.imagenet_info import ImageNetInfo
from timm.data.transforms_factory import create_transform
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

TOLERANCE = 0.3


def arrange(source: Path, target: Path) -> None:
    """Links each image into a folder named by its WordNet id."""
    for path in source.rglob("*"):
        found = re.match(r"n\d{8}", str(path.relative_to(source)))
        if found and path.is_file():
            (target / found[0]).mkdir(exist_ok=True)
            (target / found[0] / path.name).symlink_to(path.resolve())


@torch.inference_mode()
def timm_scores(name: str, folder: Path) -> dict[str, float]:
    model = timm.create_model(name, pretrained=True).eval()
    config = resolve_model_data_config(model)  # type: ignore[no-untyped-call]
    images = ImageFolder(folder, create_transform(**config))
    ids = ImageNetInfo().label_names()  # type: ignore[no-untyped-call]
    labels = torch.tensor([ids.index(images.classes[label]) for label in images.targets])
    batches = (batch.to(memory_format=torch.channels_last) for batch, _ in DataLoader(images, 32))
    logits = torch.cat([model(batch) for batch in batches])
    right = (logits.topk(5).indices == labels[:, None]).double().mean(0) * 100
    return {
        "samples": len(labels),
        "top1": right[0].item(),
        "top5": right.sum().item(),
        "loss": cross_entropy(logits, labels).item(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arch", nargs="+", default=["resnet18", "resnet50"])
    arguments = parser.parse_args()

    gaps = []
    with tempfile.TemporaryDirectory() as folder:
        arrange(arguments.folder, Path(folder))
        for arch in arguments.arch:
            ours = run_json(flashover(), "validate", folder, "-a", arch, "--pretrained", "--json")
            theirs = timm_scores(f"{arch}.a1_in1k", Path(folder))
            for side, scores in [("flashover", ours), ("timm", theirs)]:
                row = "{samples} images, top-1 {top1:.1f}, top-5 {top5:.1f}, loss {loss:.4f}"
                print(f"{arch:10}{side:11}{row.format(**scores)}", flush=True)
            gaps.append(round(abs(ours["top1"] - theirs["top1"]), 4))
    if max(gaps) > TOLERANCE:
        raise SystemExit(f"top-1 differs by {max(gaps)} points")


if __name__ == "__main__":
    main()
