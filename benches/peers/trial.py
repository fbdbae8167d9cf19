"""The same SGD steps on the same images, in Flashover and in PyTorch."""

import copy
import csv
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch
from binary import flashover, run_json
from models import training_loss
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch_recipe import NORMALIZE
from torchvision import datasets, transforms
from torchvision.ops import StochasticDepth

CLASSES, LR = 4, 0.001


@dataclass
class Run:
    losses: Tensor
    state: dict[str, Tensor]


@dataclass
class Trial:
    arch: str
    size: int
    steps: int
    batch: int
    folder: Path

    def write_images(self, photos: Path | None) -> None:
        """Lossless files at the model's size, so that both sides see the same pixels."""
        count = self.steps * self.batch
        if photos:
            paths = sorted(path for path in photos.rglob("*") if path.is_file())[:count]
            images = [Image.open(path).convert("RGB") for path in paths]
        else:
            images = [transforms.ToPILImage()(torch.rand(3, 12, 12)) for _ in range(count)]
        for index, image in enumerate(images):
            path = self.folder / f"data/{index * CLASSES // count}/{index:02}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.resize((self.size, self.size)).save(path)

    def read_images(self) -> tuple[Tensor, Tensor]:
        transform = transforms.Compose(NORMALIZE)
        images, labels = zip(*datasets.ImageFolder(self.folder / "data", transform), strict=True)
        return torch.stack(images), torch.tensor(labels)

    def in_pytorch(self, start: nn.Module, dtype: torch.dtype, dampening: float = 0) -> Run:
        model = copy.deepcopy(start).to(dtype).train()
        for module in model.modules():
            if isinstance(module, nn.Dropout | StochasticDepth):
                module.eval()
        sgd = torch.optim.SGD(model.parameters(), LR, 0.9, dampening, weight_decay=1e-4)
        images, labels = (torch.split(tensor, self.batch) for tensor in self.read_images())
        losses = []
        for batch, targets in zip(images, labels, strict=True):
            sgd.zero_grad()
            loss = training_loss(self.arch, model(batch.to(dtype)), targets)
            torch.autograd.backward(loss)
            sgd.step()
            losses.append(loss.item())
        return Run(torch.tensor(losses, dtype=torch.float64), model.state_dict())

    def in_flashover(self, start: nn.Module) -> Run:
        data, weights, run, export = (
            self.folder / name for name in ["data", "start", "run", "export"]
        )
        save_file(start.state_dict(), weights)
        options = (
            f"--arch {self.arch} --image-size {self.size} --resize {self.size} --augment none "
            f"--no-shuffle --val-split 0 --no-dropout --schedule constant --lr {LR} --epochs 1 "
            f"--batch-size {self.batch} --print-freq 1 --json"
        )
        run_json(flashover(), "fit", data, *options.split(), "--weights", weights, "--out", run)
        export = export.with_suffix(".safetensors")
        run_json(flashover(), "export", run, "-o", export, "--json")
        with open(run / "metrics.csv", newline="") as file:
            losses = [float(row["train_loss"]) for row in csv.DictReader(file) if row["train_loss"]]
        return Run(torch.tensor(losses, dtype=torch.float64), load_file(export))

    def exported_logits(self) -> Tensor:
        """What Flashover predicts from the export of `in_flashover`."""
        weights = f"--weights={self.folder / 'export.safetensors'}"
        command = [flashover(), "predict", str(self.folder / "data"), weights, "--logits", "--json"]
        lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        return torch.tensor([json.loads(line)["logits"] for line in lines])
