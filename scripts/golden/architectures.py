"""Writes torchvision's parameter names and shapes, and what a member of each family computes.

Weights follow from their names. The tests of flashover-models make the same ones, so none need to
be stored, and each gradient is kept only as its length and its product with noise.
"""

import json
import math
import sys
from pathlib import Path

import torch
import torchvision
from safetensors.torch import save_file
from torch import Tensor, nn

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benches/peers"))
from members import MEMBERS  # noqa: E402
from models import build, load_strictly, weighted_logits  # noqa: E402

TARGET = ROOT / "crates/flashover-models/tests/golden"
MASK = (1 << 32) - 1


def text_hash(text: str) -> int:
    key = 0
    for byte in text.encode():
        key = (key * 31 + byte) & MASK
    return key


def noise(name: str, shape: torch.Size) -> Tensor:
    """Values from -1 to 1: a hash of the name and the index."""
    key = text_hash(name)
    bits = (torch.arange(shape.numel()) + key) & MASK
    for _ in range(2):
        bits = ((bits ^ (bits >> 16)) * 0x45D9F3B) & MASK
    return ((bits >> 16).float() / 32768 - 1).reshape(shape)


def is_constant(name: str) -> bool:
    return name.endswith(("num_batches_tracked", "position_index", "coords_table"))


def weights(name: str, like: Tensor) -> Tensor:
    if is_constant(name):
        return like
    values = noise(name, like.shape)
    if like.ndim > 1:
        return values * math.sqrt(3 / like[0].numel())
    return values / 4 + (0 if name.endswith(("bias", "mean")) else 0.75)


def layout(arch: str) -> dict[str, int]:
    # RegNet works out its widths with tensors, which need to be real.
    with torch.device("cpu" if arch.startswith("regnet") else "meta"):
        model = build(arch, 1000)
    state = sorted(model.state_dict().items())
    return {
        "tensors": len(state),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "hash": text_hash("".join(f"{name}{list(like.shape) or [1]}" for name, like in state)),
    }


def record(arch: str, size: int) -> dict[str, Tensor]:
    """Vectors with a value for each tensor, in the order of their names; and the logits."""
    model = build(arch, 40, size).double().eval()
    fresh = dict(sorted(model.state_dict().items()))
    spreads = torch.stack([value.double().square().mean().sqrt() for value in fresh.values()])
    load_strictly(model, {name: weights(name, like) for name, like in fresh.items()})
    # Only the model itself, so that auxiliary heads run while norms and dropout stay fixed.
    model.training = True
    fixed = one_pass(arch, model, size)
    model.zero_grad()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train()
    training = {f"training.{name}": value for name, value in one_pass(arch, model, size).items()}
    return {"spreads": spreads} | fixed | training


def one_pass(arch: str, model: nn.Module, size: int) -> dict[str, Tensor]:
    """The logits, and the length and a probe of each gradient and of each buffer afterwards."""
    images = noise("images", torch.Size([2, size, size, 3])).permute(0, 3, 1, 2)
    heads = weighted_logits(arch, model(images.double()))
    losses = [weight * logits * noise("upstream", logits.shape) for weight, logits in heads]
    torch.autograd.backward(torch.stack(losses).sum())
    grads = {name: parameter.grad for name, parameter in model.named_parameters()}
    state = dict(sorted(model.state_dict().items()))
    checked = {
        name: value if (grad := grads.get(name)) is None else grad for name, value in state.items()
    }
    probes = [(value * noise(name, value.shape).double()).sum() for name, value in checked.items()]
    return {
        "logits": heads[0][1].detach(),
        "lengths": torch.stack([value.double().norm() for value in checked.values()]),
        "probes": torch.stack(probes),
    }


def main() -> None:
    torch.manual_seed(0)
    TARGET.mkdir(exist_ok=True)
    names = [*torchvision.models.list_models(torchvision.models), "airbench", "smallnet"]
    rows = [f'"{arch}": {json.dumps(layout(arch))}' for arch in names]
    (TARGET / "layouts.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
    tensors = {
        f"{arch}.{name}": value.float()
        for arch, size in MEMBERS.items()
        for name, value in record(arch, size).items()
    }
    sizes = {arch: str(size) for arch, size in MEMBERS.items()}
    save_file(tensors, TARGET / "families.safetensors", sizes)


if __name__ == "__main__":
    main()
