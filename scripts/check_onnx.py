"""Holds ONNX exports against Flashover's own outputs, in ONNX Runtime and in OpenVINO.

Usage: python scripts/check_onnx.py [ARCH...]

It covers a member of every family, and the models of flashover-nn's example `onnx_cases`, which
have the layers that no family has. Each passes ONNX's checker, and runs at two batch sizes.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import openvino
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import load_file
from safetensors.torch import save_file

sys.path += [str(Path(__file__).parents[1] / it) for it in ("benches/peers", "scripts/golden")]
from architectures import weights  # noqa: E402
from binary import flashover  # noqa: E402
from members import MEMBERS  # noqa: E402
from models import build  # noqa: E402

# As a share of the largest output.
TOLERANCE = 1e-4


def run(*arguments: object) -> str:
    done = subprocess.run([*map(str, arguments)], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{arguments}: {done.stderr}")
    return done.stdout


def compare(model: Path, inputs: NDArray[Any], expected: NDArray[Any]) -> bool:
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model)
    compiled = openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    runtimes: list[Callable[[NDArray[Any]], NDArray[Any]]] = [
        lambda batch: session.run(None, {session.get_inputs()[0].name: batch})[0],
        lambda batch: compiled(batch)[0],
    ]
    gaps = [
        np.max([abs(forward(inputs[:n]) - expected[:n]).max() for n in (1, len(inputs))])
        / abs(expected).max()
        for forward in runtimes
    ]
    print(f"{model.stem:24}ONNX Runtime {gaps[0]:.1e}  OpenVINO {gaps[1]:.1e}", flush=True)
    return all(gap <= TOLERANCE for gap in gaps)


def check_family(arch: str, size: int, folder: Path) -> bool:
    state = build(arch, 40, size).state_dict()
    save_file({name: weights(name, like) for name, like in state.items()}, folder / "weights")
    pixels = np.random.default_rng(0).integers(0, 256, (5, size, size, 3), np.uint8)
    files = [folder / f"{index}.png" for index in range(len(pixels))]
    for image, file in zip(pixels, files, strict=True):
        Image.fromarray(image).save(file)
    options = ["-a", arch, "--image-size", size, "--resize", size]
    run(flashover(), "export", folder / "weights", *options, "-o", folder / f"{arch}.onnx")
    options += ["--weights", folder / "weights", "--json", "--logits"]
    lines = run(flashover(), "predict", *files, *options).splitlines()
    logits = np.array([json.loads(line)["logits"] for line in lines])
    images = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255
    return compare(folder / f"{arch}.onnx", images, logits)


def check_layers(folder: Path) -> list[bool]:
    """`cargo test` builds the example beside the binary."""
    folder.mkdir()
    run(Path(flashover()).parent / "examples/onnx_cases", folder)
    files = sorted(folder.glob("*.onnx"))
    assert files, "the example wrote no model"
    cases = [load_file(file.with_suffix(".safetensors")) for file in files]
    return [compare(file, it["input"], it["output"]) for file, it in zip(files, cases, strict=True)]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        agree = check_layers(Path(name, "layers"))
        agree += [check_family(it, MEMBERS[it], Path(name)) for it in sys.argv[1:] or MEMBERS]
    if not all(agree):
        sys.exit(f"{agree.count(False)} models differ")


if __name__ == "__main__":
    main()
