"""Writes the tables behind --pretrained from the installed torchvision and timm, offline."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from timm.data.imagenet_info import ImageNetInfo

TARGET = Path(__file__).parents[1] / "crates/flashover/src/classifier/pretrained"
TORCHVISION_HOME = "https://download.pytorch.org/models/"
NORMALISATIONS = {
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)): "imagenet",
    ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)): "half",
}
# Their weights come with transform_input=True, which turns ImageNet's normalisation into "half".
RENORMALISED = ("googlenet", "inception_v3")
# The families that compute the same in timm as in torchvision.
SHARED_WITH_TIMM = ("resnet", "resnext", "wide_resnet", "densenet")
DEFAULTS = {"resnet18": "a1_in1k", "resnet50": "a1_in1k"}
CLASSES = torchvision.models.ResNet18_Weights.DEFAULT.meta["categories"]

Row = tuple[str, str, int, int, str, str]


def torchvision_rows(arch: str) -> Iterator[Row]:
    for weights in torchvision.models.get_model_weights(arch):
        transform = weights.transforms()
        size, resize = transform.crop_size[0], transform.resize_size[0]
        if weights.meta["categories"] != CLASSES:
            continue
        assert weights.url.startswith(TORCHVISION_HOME)
        file = weights.url.removeprefix(TORCHVISION_HOME)
        normalisation = NORMALISATIONS[tuple(transform.mean), tuple(transform.std)]
        normalisation = "half" if arch in RENORMALISED else normalisation
        yield weights.name.lower(), file, size, resize, transform.interpolation.value, normalisation


def shapes(model: torch.nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in model.state_dict().items()}


def timm_rows(arch: str) -> Iterator[Row]:
    if not arch.startswith(SHARED_WITH_TIMM):
        return
    with torch.device("meta"):
        assert shapes(timm.create_model(arch)) == shapes(torchvision.models.get_model(arch))
    for name in timm.list_pretrained(f"{arch}.*"):
        config: Any = timm.get_pretrained_cfg(name)
        if config.num_classes != len(CLASSES):
            continue
        assert (config.hf_hub_id, config.crop_mode) == (f"timm/{name}", "center")
        size = config.input_size[1]
        resize = math.floor(size / config.crop_pct)
        normalisation = NORMALISATIONS[config.mean, config.std]
        yield config.tag, "timm", size, resize, config.interpolation, normalisation


def main() -> None:
    lines = []
    for arch in torchvision.models.list_models(module=torchvision.models):
        default = DEFAULTS.get(
            arch, torchvision.models.get_model_weights(arch).DEFAULT.name.lower()
        )
        rows = sorted([*torchvision_rows(arch), *timm_rows(arch)], key=lambda r: r[0] != default)
        assert rows[0][0] == default
        lines += [" ".join(map(str, (arch, *row))) for row in rows]
    (TARGET / "catalog.txt").write_text("\n".join(lines) + "\n")

    ids = ImageNetInfo().label_names()  # type: ignore[no-untyped-call]
    classes = zip(ids, CLASSES, strict=True)
    (TARGET / "imagenet.txt").write_text("".join(f"{id} {name}\n" for id, name in classes))


if __name__ == "__main__":
    main()
