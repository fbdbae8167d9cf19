"""`--recipe cifar-fast`, spelled out in PyTorch. The images wait in memory as one tensor."""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from pathlib import Path

import torch
from models import Airbench
from torch import Tensor
from torch.nn import functional
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image

BATCH = 2000
EPOCHS = 8
SHIFT = 2
MEAN = torch.tensor([0.4914, 0.4822, 0.4465]).view(3, 1, 1)
STD = torch.tensor([0.2470, 0.2435, 0.2616]).view(3, 1, 1)
LAYOUT = torch.channels_last

Split = tuple[Tensor, Tensor]


def read(folder: Path, every: int = 1) -> Split:
    paths, labels = zip(*ImageFolder(folder).samples[::every], strict=True)
    pixels = torch.stack([decode_image(path, ImageReadMode.RGB) for path in paths])
    return (pixels / 255 - MEAN) / STD, torch.tensor(labels)


def whitening_filters(images: Tensor) -> Tensor:
    patches = functional.unfold(images, 2).transpose(1, 2).flatten(0, 1).double()
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters: Tensor = (directions / (variances + 5e-4).sqrt()).T.float().reshape(12, 3, 2, 2)
    return torch.cat([filters, -filters])


def orthogonalized(matrix: Tensor) -> Tensor:
    """Three iterations, on a matrix that is no taller than wide."""
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


def batches(split: Split, epochs: int) -> Iterator[Split]:
    images, labels = split
    side, first_flips = images.shape[-1], torch.randint(2, (len(images),))
    padded = functional.pad(images, [SHIFT] * 4, "reflect")
    for epoch in range(epochs):
        for chosen in torch.randperm(len(images))[: len(images) // BATCH * BATCH].view(-1, BATCH):
            corners = torch.randint(2 * SHIFT + 1, (BATCH, 2)).tolist()
            places = zip(chosen.tolist(), corners, strict=True)
            crops = torch.stack([padded[i, :, y : y + side, x : x + side] for i, (y, x) in places])
            is_flipped = ((first_flips[chosen] + epoch) % 2 == 1).view(-1, 1, 1, 1)
            crops = torch.where(is_flipped, crops.flip(3), crops)
            yield crops.contiguous(memory_format=LAYOUT), labels[chosen]


def train(split: Split, epochs: int, compiled: bool) -> Iterator[Airbench]:
    """Yields the model after each step."""
    model = Airbench(int(split[1].max()) + 1)
    model.whiten.weight.data = whitening_filters(split[0][torch.randperm(len(split[0]))[:5000]])
    model.to(memory_format=LAYOUT)
    forward: Callable[[Tensor], Tensor] = torch.compile(model) if compiled else model
    trained = [it for it in model.parameters() if it.requires_grad]
    velocities = {it: torch.zeros_like(it) for it in trained if it.dim() == 4}
    rates = [([it for it in trained if it.dim() == 1], 0.053), ([model.fc.weight], 0.67 / 256**2)]
    groups = [{"params": it, "lr": BATCH * lr, "weight_decay": 2e-6 / lr} for it, lr in rates]
    sgd = torch.optim.SGD(groups, momentum=0.85, nesterov=True)
    steps = epochs * (len(split[0]) // BATCH)
    schedule = torch.optim.lr_scheduler.LambdaLR(sgd, lambda step: 1 - step / steps)
    for step, (images, labels) in enumerate(batches(split, epochs)):
        loss = functional.cross_entropy(forward(images), labels, label_smoothing=0.2)
        torch.autograd.backward(loss)
        sgd.step()
        schedule.step()
        with torch.no_grad():
            for filters, velocity in velocities.items():
                assert filters.grad is not None
                velocity.lerp_(filters.grad, 0.4)
                update = orthogonalized(filters.grad.lerp(velocity, 0.6).flatten(1))
                filters.mul_(len(filters) ** 0.5 / filters.norm())
                filters.sub_(update.view(filters.shape), alpha=0.24 * (1 - step / steps))
        model.zero_grad()
        yield model


def top1(model: Airbench, split: Split) -> float:
    """With six views of each image. The two that are not shifted count double."""
    model.eval()
    side, guesses = split[0].shape[-1], []
    with torch.inference_mode():
        for images in torch.split(split[0], 500):
            padded = functional.pad(images, [1] * 4, "reflect")
            total = torch.zeros(())
            for at, weight in enumerate([1, 2, 1]):
                view = padded[:, :, at : at + side, at : at + side]
                for each in [view, view.flip(3)]:
                    total = total + weight * model(each.contiguous(memory_format=LAYOUT)).softmax(1)
            guesses.append(total.argmax(1))
    return 100 * (torch.cat(guesses) == split[1]).double().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--steps", type=int, help="only time so many, after one that warms up")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    split = read(options.folder / "train", 10 if options.steps else 1)
    steps = train(split, EPOCHS, options.compiled)
    if options.steps:
        ends = [time.perf_counter() for _ in islice(steps, 1 + options.steps)]
        median = statistics.median(1e3 * (end - start) for start, end in pairwise(ends))
        print(json.dumps({"step_ms": {"median": median}}))
    else:
        *_, model = steps
        print(json.dumps({"top1": top1(model, read(options.folder / "test"))}))


if __name__ == "__main__":
    main()
