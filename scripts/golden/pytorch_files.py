"""Saves one smallnet in the ways that PyTorch's users do, with the logits that it gives an image.

The large weights are overlapping views of a short storage, which keeps the files small. Every value
is exact in bfloat16, so all files hold the same model.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "benches/peers"))
from models import build  # noqa: E402

TARGET = ROOT / "crates/flashover/tests/golden"


def values(name: str, like: Tensor, dtype: torch.dtype) -> Tensor:
    if like.ndim == 0:
        return like
    if like.ndim == 4 and like.shape[1] > 3:
        storage = torch.randint(-16, 17, (700,)) / 128
        return storage.to(dtype).as_strided(like.shape, (3, 2, 11, 1))
    positive = like.ndim == 1 and name.endswith(("weight", "var"))
    return (torch.randint(-16, 17, like.shape) / 64 + positive).to(dtype)


def smallnet(dtype: torch.dtype = torch.float32, seed: int = 0) -> nn.Module:
    model = build("smallnet", 3).eval()
    torch.manual_seed(seed)
    state = {name: values(name, like, dtype) for name, like in model.state_dict().items()}
    model.load_state_dict(state, assign=True)
    return model


class Task(lightning.LightningModule):
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.model = smallnet().requires_grad_(False)
        self.head = self.model.get_submodule("fc").requires_grad_().parameters
        self.loss = nn.CrossEntropyLoss(weight=torch.ones(3))

    def training_step(self, batch: list[Tensor]) -> Any:  # noqa: ANN401
        return self.loss(self.model(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.head(), lr=self.hparams["lr"], momentum=0.9)


def save_with_lightning(path: Path) -> None:
    data = TensorDataset(torch.ones(2, 3, 8, 8), torch.tensor([0, 1]))
    with tempfile.TemporaryDirectory() as folder:
        trainer = lightning.Trainer(
            max_steps=1, logger=False, enable_checkpointing=False, default_root_dir=folder
        )
        trainer.fit(Task(lr=0.0), DataLoader(data, batch_size=2))
        trainer.save_checkpoint(path)


class MakesFolder:
    """Whoever runs its pickle makes a folder called `ran`."""

    def __reduce__(self) -> tuple[object, ...]:
        return os.mkdir, ("ran",)


def main() -> None:
    TARGET.mkdir(exist_ok=True)
    model = smallnet()
    torch.save(model.state_dict(), TARGET / "zip.pth")
    torch.save(model.state_dict(), TARGET / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(model, TARGET / "whole-model.pt")
    for dtype in ["float16", "bfloat16", "float64"]:
        torch.save(smallnet(getattr(torch, dtype)).state_dict(), TARGET / f"{dtype}.pth")
    reference_script = {
        "epoch": 3,
        "arch": "smallnet",
        "state_dict": nn.DataParallel(model).state_dict(),
        "best_acc1": torch.tensor(61.5),
        "best_loss": np.float64(1.5),
        "args": argparse.Namespace(data=Path("data"), device=torch.device("cpu")),
        "optimizer": {"state": {0: {"momentum_buffer": torch.ones(3)}}},
        "hook": MakesFolder(),
    }
    torch.save(reference_script, TARGET / "checkpoint.pth.tar")
    save_with_lightning(TARGET / "lightning.ckpt")

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8))
    image.save(TARGET / "image.png")
    steps = [transforms.Resize(32), transforms.CenterCrop(32), transforms.ToTensor()]
    steps.append(transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    logits = model(transforms.Compose(steps)(image)[None])[0]
    expected = {"logits": logits.tolist(), "probabilities": logits.softmax(0).tolist()}
    (TARGET / "image.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
