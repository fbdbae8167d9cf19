"""Writes PyTorch's outputs and gradients for the cases in flashover-nn's layer tests."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

TARGET = Path(__file__).parents[2] / "crates/flashover-nn/tests/golden/layers.safetensors"


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(5, 7, 3, padding=1), nn.BatchNorm2d(7)
        self.conv2, self.bn2 = nn.Conv2d(7, 5, 1, bias=False), nn.BatchNorm2d(5)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.bn1(self.conv1(x)).relu()
        return torch.relu(self.bn2(self.conv2(inner)) + x)


class Dense(nn.Module):
    """A stem, two layers and a transition, as in DenseNet."""

    def __init__(self) -> None:
        super().__init__()
        shapes = [(3, 6, 3), (6, 5, 1), (11, 4, 3), (15, 7, 1)]
        self.convs = nn.ModuleList(nn.Conv2d(*it, padding="same", bias=False) for it in shapes)
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels) for channels in [6, 6, 11, 15])

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.norms[0](self.convs[0](x)).relu(), 3, 2, 1)
        for index in [1, 2]:
            x = torch.cat([x, self.convs[index](self.norms[index](x).relu())], 1)
        return functional.avg_pool2d(self.convs[3](self.norms[3](x).relu()), 2)


class CausalAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(6, 18), nn.Linear(6, 6)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys, values = self.qkv(x).unflatten(2, (3, 2, 3)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        output: Tensor = self.proj(mixed.transpose(1, 2).flatten(2))
        return output


class Lookup(nn.Embedding):
    """The vectors of fixed indices, some of which repeat, times the input."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(torch.tensor([[4, 0, 4], [2, 4, 6]])) * input


class Autocast(nn.Module):
    def __init__(self, layer: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.layer, self.dtype = layer, dtype

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast("cpu", self.dtype):
            output: Tensor = self.layer(x)
        return output.float()


class Loss(nn.Module):
    def __init__(self, loss: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, logits: Tensor) -> Tensor:
        return self.loss(logits).reshape(1)


def cases() -> dict[str, tuple[nn.Module, tuple[int, ...]]]:
    """Each layer with the shape of its input."""
    labels = torch.tensor([6, 0, 3])
    images = (2, 3, 8, 7)
    return {
        "conv_odd": (nn.Conv2d(6, 9, (3, 2), (2, 1), (2, 1), (1, 2), groups=3), (2, 6, 7, 5)),
        "conv_stem": (nn.Conv2d(3, 5, 7, 2, 3, bias=False), (1, 3, 11, 10)),
        "conv_winograd": (nn.Conv2d(16, 16, 3, padding=1), (8, 16, 7, 5)),
        "linear": (nn.Linear(19, 7), (2, 3, 19)),
        "norm": (nn.BatchNorm2d(3, eps=1e-3, momentum=0.3), images),
        "residual": (Residual(), (3, 5, 4, 3)),
        "residual_eval": (Residual().eval(), (3, 5, 4, 3)),
        "max_pool": (nn.MaxPool2d(3, 2, 1), images),
        "max_pool_ceil": (nn.MaxPool2d((2, 3), (3, 2), 1, (2, 1), ceil_mode=True), images),
        "avg_pool": (nn.AvgPool2d(3, 2, 1, ceil_mode=True), images),
        "avg_pool_inside": (nn.AvgPool2d(3, 2, 1, count_include_pad=False), images),
        "adaptive_avg": (nn.AdaptiveAvgPool2d((3, 9)), images),
        "adaptive_max": (nn.AdaptiveMaxPool2d((5, 2)), images),
        "loss": (Loss(lambda x: functional.cross_entropy(x, labels)), (3, 7)),
        "soft_loss": (
            Loss(lambda x: functional.cross_entropy(x, labels, label_smoothing=0.7)),
            (3, 7),
        ),
    }


def fused_cases() -> dict[str, tuple[nn.Module, tuple[int, ...]]]:
    found: dict[str, tuple[nn.Module, tuple[int, ...]]] = {"dense": (Dense(), (3, 3, 9, 8))}
    for name, dtype in [("bf16-mixed", torch.bfloat16), ("16-mixed", torch.float16)]:
        found[f"conv_{name}"] = (Autocast(nn.Conv2d(5, 7, 3, 2, 1), dtype), (2, 5, 6, 7))
        found[f"linear_{name}"] = (Autocast(nn.Linear(19, 7), dtype), (3, 19))
    return found


def decoder_cases() -> dict[str, tuple[nn.Module, tuple[int, ...]]]:
    images = (2, 6, 5, 3)
    odd = nn.ConvTranspose2d(6, 9, (3, 2), (3, 2), (2, 0), (2, 1), groups=3, dilation=(1, 2))
    return {
        "transpose": (nn.ConvTranspose2d(6, 5, 2, 2, bias=False), images),
        "transpose_odd": (odd, images),
        "nearest": (nn.Upsample(scale_factor=(2, 3)), images),
        "bilinear": (nn.Upsample(scale_factor=2, mode="bilinear"), images),
        "bicubic": (nn.Upsample((3, 7), mode="bicubic"), images),
        "group_norm": (nn.GroupNorm(2, 6), images),
        "embedding": (Lookup(7, 5), (2, 3, 5)),
        "causal": (CausalAttention(), (2, 19, 6)),
    }


def record(layer: nn.Module, shape: tuple[int, ...]) -> dict[str, Tensor]:
    for name, value in layer.state_dict().items():
        if value.ndim == 1:
            value.uniform_(0.5 if name.endswith("running_var") else -1.0, 1.0)
    tensors = {f"before.{name}": value.clone() for name, value in layer.state_dict().items()}
    x = torch.randn(shape, requires_grad=True)
    y = layer(x)
    upstream = torch.randn_like(y)
    (input_grad, *grads) = torch.autograd.grad(y, [x, *layer.parameters()], upstream)
    tensors |= {"input": x, "output": y, "upstream": upstream, "input_grad": input_grad}
    names = [name for name, _ in layer.named_parameters()]
    tensors |= {f"grad.{name}": grad for name, grad in zip(names, grads, strict=True)}
    return tensors | {f"after.{name}": value for name, value in layer.named_buffers()}


def main() -> None:
    torch.manual_seed(0)
    tensors = {
        f"{case}/{name}": value.detach().contiguous()
        for group in [cases, fused_cases, decoder_cases]
        for case, (layer, shape) in group().items()
        for name, value in record(layer, shape).items()
    }
    TARGET.parent.mkdir(exist_ok=True)
    save_file(tensors, TARGET)


if __name__ == "__main__":
    main()
