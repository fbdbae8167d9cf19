"""Saves one smallnet in the ways that PyTorch's users do, with the logits that it gives an image.

The large weights are overlapping views of a short storage, which keeps the files small. Every value
is exact in bfloat16, so all files hold the same model.
"""

import argparse
import collections
import io
import json
import os
import pickle
import struct
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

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


class Settings(dict[str, object]):
    """A dictionary with attributes too, like Lightning's `AttributeDict`."""


def clutter(state: dict[str, Tensor]) -> dict[object, object]:
    """A checkpoint of timm's `train.py`, with all that scripts leave beside their weights."""
    # OmegaConf's nodes refer to their parents.
    config = argparse.Namespace(children=[])
    config.children.extend(
        argparse.Namespace(parent=config, all=config.children) for _ in range(20)
    )
    return {
        "arch": "smallnet",
        "version": 2,
        "args": argparse.Namespace(model="smallnet", dataset="", class_map=""),
        "callbacks": {
            nn.Module: {"best": torch.tensor(0.5)},
            (1, 2): None,
            None: 1.5,
            2.5: b"\xff",
        },
        "history": collections.defaultdict(list, loss=[0.5, 10**30]),
        "milestones": collections.Counter([30, 60]),
        "settings": Settings(lr=0.1, tags={"a"}, window=collections.deque([1], 5)),
        "config": config,
        "confusion": np.eye(3),
        "rng": np.random.default_rng(0),
        "spectrum": torch.ones(2, dtype=torch.complex64),
        "graph": torch.eye(3).to_sparse(),
        "state_dict": Settings(state),
        nn.Linear: "a class as a key",
    }


class Call:
    """Pickles as a call of `function`, whose result is given `state`."""

    def __init__(self, function: object, arguments: tuple[object, ...], state: object) -> None:
        self.parts = function, arguments, state

    def __reduce__(self) -> tuple[object, ...]:
        return self.parts


def as_in_2017(state: dict[str, Tensor]) -> Call:
    """As PyTorch 0.1 to 0.4.1 pickled tensors and parameters, and Python 2 an `OrderedDict`."""
    pairs = []
    for index, (name, tensor) in enumerate(state.items()):
        storage = tensor._typed_storage()  # type: ignore[no-untyped-call]
        view = storage, tensor.storage_offset(), tensor.size(), tensor.stride()
        forms = [
            Call(torch.FloatTensor, (), view),
            Call(torch._utils._rebuild_tensor, view, None),
            Call(nn.Parameter, (), (Call(torch.FloatTensor, (), view), None, None, True, False)),
            Call(nn.Parameter, (), (tensor, None, None, True, False)),
            Call(nn.Parameter, (tensor, True), None),
        ]
        pairs.append([name, forms[index % len(forms)]])
    return Call(collections.OrderedDict, (pairs,), None)


def save_as_tar(state: dict[str, Tensor], path: Path) -> None:
    """In the format of torchvision's first ResNets. All storages are parts of one."""
    keys = {id(tensor): 1000 + index for index, tensor in enumerate(state.values())}
    values, parts, tensors = b"", [], pickle.dumps(len(state), 2)
    for index, tensor in enumerate(state.values(), 1):
        own = torch.empty(0).set_(tensor.untyped_storage()).numpy().tobytes()
        parts.append((index, 0, len(values) // 4, len(own) // 4))
        values += own
        numbers = [tensor.ndim, *tensor.size(), *tensor.stride(), tensor.storage_offset()]
        tensors += pickle.dumps((keys[id(tensor)], index, torch.FloatTensor), 2)
        tensors += struct.pack(f"<{len(numbers)}q", *numbers)
    storages = pickle.dumps(1, 2) + pickle.dumps((0, "cpu", torch.FloatStorage), 2)
    storages += struct.pack("<q", len(values) // 4) + values + pickle.dumps(parts, 2)

    class Pickler(pickle.Pickler):
        def persistent_id(self, it: object) -> str | None:
            return str(keys[id(it)]) if id(it) in keys else None

    saved = io.BytesIO()
    parameters = {k: Call(nn.Parameter, (), (v, None, None, True, False)) for k, v in state.items()}
    Pickler(saved, 2).dump(collections.OrderedDict(parameters))
    members = {
        "sys_info": pickle.dumps({"protocol_version": 1000, "little_endian": True}, 2),
        "pickle": saved.getvalue(),
        "tensors": tensors,
        "storages": storages,
    }
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def save_in_old_formats(model: nn.Module) -> None:
    # The legacy format keeps the source of each module's class, and its path.
    source = mock.patch("torch.serialization.get_source_lines_and_file")
    with source as get_source:
        get_source.return_value = ["class Module: ..."], 1, "module.py"
        torch.save(model, TARGET / "legacy-whole-model.pt", _use_new_zipfile_serialization=False)
    state = {name: it for name, it in model.state_dict().items() if it.is_floating_point()}
    torch.save(as_in_2017(state), TARGET / "2017.pth", _use_new_zipfile_serialization=False)
    save_as_tar(state, TARGET / "2016.pth")
    # These two are imitations, so PyTorch has to agree with them.
    for name in ["2016.pth", "2017.pth"]:
        loaded = torch.load(TARGET / name, weights_only=False)
        torch.testing.assert_close({key: it.data for key, it in loaded.items()}, state)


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
    torch.save(clutter(model.state_dict()), TARGET / "cluttered.pth.tar", pickle_protocol=5)
    save_in_old_formats(model)
    # The name gives the first entry of the zip's directory the length of the Zip64 records.
    torch.save({"ones": torch.ones(2)}, TARGET / "twenty-one-characters.pth")

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8))
    image.save(TARGET / "image.png")
    steps = [transforms.Resize(32), transforms.CenterCrop(32), transforms.ToTensor()]
    steps.append(transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    logits = model(transforms.Compose(steps)(image)[None])[0]
    expected = {"logits": logits.tolist(), "probabilities": logits.softmax(0).tolist()}
    (TARGET / "image.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
