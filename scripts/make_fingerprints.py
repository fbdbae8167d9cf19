"""Writes the table by which an error suggests the architecture of a file of weights.

A line has an architecture's name, the values in its convolutions larger than 1x1, the number of its
weights that are vectors, and the last key of its backbone.
"""

import contextlib
import functools
import sys
from pathlib import Path
from unittest import mock

import torch
import torchvision

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "benches/peers"))
from models import build  # noqa: E402

TARGET = ROOT / "crates/flashover/src/classifier/weights/fingerprints.txt"
HEADS = ("fc.", "classifier.", "head.", "heads.", "aux")
# Only these tell the two versions of Swin apart.
SWIN_KEYS = ("logit_scale", "relative_position_bias_table")


def line(name: str, shapes: dict[str, torch.Size]) -> str:
    weights = {key: shape for key, shape in shapes.items() if key.endswith(".weight")}
    kernels = sum(it.numel() for it in weights.values() if len(it) == 4 and max(it[2:]) > 1)
    norms = sum(len(it) == 1 for it in weights.values())
    last = [key for key in shapes if key.endswith(SWIN_KEYS)]
    last = last or [key for key in weights if not key.startswith(HEADS)]
    return f"{name} {kernels} {norms} {last[-1]}\n"


def shapes_of(name: str) -> dict[str, torch.Size]:
    # Modules are made without values. RegNet computes its widths with tensors, which need them.
    with torch.device("meta"), contextlib.ExitStack() as stack:
        for function in ["arange", "tensor"] if name.startswith("regnet") else []:
            on_cpu = functools.partial(getattr(torch, function), device="cpu")
            stack.enter_context(mock.patch.object(torch, function, on_cpu))
        return {key: it.shape for key, it in build(name, 1).state_dict().items()}


def main() -> None:
    lines = []
    for name in [*torchvision.models.list_models(torchvision.models), "airbench", "smallnet"]:
        shapes = shapes_of(name)
        lines.append(line(name, shapes))
        if name == "inception_v3":
            lines.append(line(name, {k: v for k, v in shapes.items() if "AuxLogits" not in k}))
    TARGET.write_text("".join(lines))


if __name__ == "__main__":
    main()
