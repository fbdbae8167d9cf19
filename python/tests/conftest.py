"""The tests of the installed package. `FLASHOVER_BIN` names the binary that it must agree with."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import flashover

ROOT = Path(__file__).resolve().parents[2]
CLASSES = ["<b>rose", "daisy", "tulip"]
TINY = {"arch": "smallnet", "image_size": 16, "batch_size": 8, "epochs": 2, "seed": 1, "lr": 0.02}
FLAGS = [f"--{key}={value}" for key, value in TINY.items()]
BINARY = Path(os.environ.get("FLASHOVER_BIN", ROOT / "target/release/flashover")).resolve()


def binary(*words):
    command = [BINARY, *map(str, words), "--json"]
    return subprocess.run(command, capture_output=True, text=True)


def printed(*words):
    done = binary(*words)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def tensors(folder):
    content = Path(folder, "checkpoints/last.safetensors").read_bytes()
    return content[8 + int.from_bytes(content[:8], "little") :]


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLASHOVER_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def flowers(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("flowers"), np.random.default_rng(0)
    for label, name in enumerate(CLASSES):
        (folder / name).mkdir()
        for index in range(20):
            pixels = rng.integers(0, 128, (21 + index, 30, 3), np.uint8)
            pixels[..., label] += 100
            Image.fromarray(pixels).save(folder / name / f"{index:02}.png")
    return folder


@pytest.fixture(scope="session")
def files(flowers):
    return sorted(flowers.glob("*/*.png"))


@pytest.fixture(scope="session")
def run(flowers, tmp_path_factory):
    return flashover.fit(flowers, out=tmp_path_factory.mktemp("run"), **TINY)


@pytest.fixture(scope="session")
def model(run):
    return flashover.load(run.path)
