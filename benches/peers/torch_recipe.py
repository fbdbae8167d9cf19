"""Flashover's default recipe, spelled out in PyTorch."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

NORMALIZE = [
    transforms.ToTensor(),
    transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
]
# Channels-last changes only the speed.
LAYOUT = torch.channels_last


def train(
    model: nn.Module, images: ImageFolder, batch: int, epochs: int, lr: float, weight_decay: float
) -> None:
    """SGD with momentum 0.9 and a cosine schedule."""
    loader = DataLoader(images, batch, shuffle=True)
    optimizer = torch.optim.SGD(model.parameters(), lr, 0.9, weight_decay=weight_decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))
    for _ in range(epochs):
        for pixels, labels in loader:
            optimizer.zero_grad()
            loss = cross_entropy(model(pixels.contiguous(memory_format=LAYOUT)), labels)
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()


def score(model: nn.Module, images: ImageFolder, batch: int) -> tuple[float, float]:
    """Top-1 as a percentage, and the loss."""
    model.eval()
    with torch.inference_mode():
        batches = (
            pixels.contiguous(memory_format=LAYOUT) for pixels, _ in DataLoader(images, batch)
        )
        logits = torch.cat([model(pixels) for pixels in batches])
    labels = torch.tensor(images.targets)
    top1 = 100 * (logits.argmax(1) == labels).double().mean().item()
    return top1, cross_entropy(logits, labels).item()
