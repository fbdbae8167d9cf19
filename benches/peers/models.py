"""PyTorch twins of Flashover's architectures, with the same parameter names."""

from collections import OrderedDict
from itertools import pairwise

import torch
import torchvision
from torch import nn

AUXILIARY_WEIGHTS = {"googlenet": 0.3, "inception_v3": 0.4}
# Logits, or while training those of the head and then of the auxiliary heads.
Output = torch.Tensor | tuple[torch.Tensor, ...]


class SmallNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        channels = [3, 32, 64, 128]
        self.stages = nn.Sequential(*(stage(*pair) for pair in pairwise(channels)))
        self.fc = nn.Linear(channels[-1], classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.fc(self.stages(images).mean((2, 3)))
        return logits


class Airbench(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.whiten = nn.Conv2d(3, 24, 2)
        self.whiten.weight.requires_grad = False
        pairs = pairwise([24, 64, 256, 256])
        self.stages = nn.Sequential(*(airbench_stage(*pair) for pair in pairs))
        self.fc = nn.Linear(256, classes, bias=False)
        nn.init.uniform_(self.fc.weight, -(3**0.5) / 256, 3**0.5 / 256)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        maps = self.stages(nn.functional.gelu(self.whiten(images)))
        logits: torch.Tensor = self.fc(nn.functional.adaptive_max_pool2d(maps, 1).flatten(1))
        return logits


def airbench_stage(ins: int, outs: int) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, channels in enumerate([ins, outs], start=1):
        conv = layers[f"conv{number}"] = nn.Conv2d(channels, outs, 3, padding=1, bias=False)
        nn.init.dirac_(conv.weight.data[:channels])
        if number == 1:
            layers["pool"] = nn.MaxPool2d(2)
        norm = layers[f"bn{number}"] = nn.BatchNorm2d(outs, eps=1e-12, momentum=0.4)
        norm.weight.requires_grad = False
        layers[f"gelu{number}"] = nn.GELU()
    return nn.Sequential(layers)


class Logits(nn.Module):
    """A classifier of transformers, with the output that torchvision's have."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(images).logits
        return logits


def stage(ins: int, outs: int) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    if ins > 3:
        layers["pool"] = nn.MaxPool2d(2, ceil_mode=True)
    for number, channels in enumerate([ins, outs], start=1):
        conv = nn.Conv2d(channels, outs, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
        layers[f"conv{number}"] = conv
        layers[f"bn{number}"] = nn.BatchNorm2d(outs)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
    return nn.Sequential(layers)


def build(arch: str, classes: int, image_size: int = 224) -> nn.Module:
    if arch == "smallnet":
        return SmallNet(classes)
    if arch == "airbench":
        return Airbench(classes)
    if "/" in arch:
        from transformers import AutoModelForImageClassification as Auto

        return Logits(Auto.from_pretrained(arch, num_labels=classes))
    options: dict[str, object] = {}
    if arch.startswith("vit_"):
        options["image_size"] = image_size
    if arch in AUXILIARY_WEIGHTS:
        # The default, which warns unless it is spelled out.
        options["init_weights"] = True
    model: nn.Module = torchvision.models.get_model(arch, num_classes=classes, **options)
    return model


def load_strictly(model: nn.Module, tensors: dict[str, torch.Tensor]) -> None:
    """With the layers' version numbers, without which torchvision's MnasNet takes no weights."""
    state = model.state_dict()
    state.clear()
    state.update(tensors)
    model.load_state_dict(state, strict=True)


def weighted_logits(arch: str, output: Output) -> list[tuple[float, torch.Tensor]]:
    """The logits of each head in a model's output, with the weight of their loss."""
    if isinstance(output, torch.Tensor):
        return [(1.0, output)]
    return [(1.0, output[0])] + [(AUXILIARY_WEIGHTS[arch], logits) for logits in output[1:]]


def training_loss(arch: str, output: Output, labels: torch.Tensor) -> torch.Tensor:
    heads = weighted_logits(arch, output)
    losses = [weight * nn.functional.cross_entropy(logits, labels) for weight, logits in heads]
    return torch.stack(losses).sum()
