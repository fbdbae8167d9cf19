"""Holds models of the Hugging Face hub against their own libraries, from the file to the logits.

Usage: python scripts/check_hub.py [NAME...]

It downloads the published ones, and has timm and transformers write the other types with random
weights. Each is also exported: to its own library, and to ONNX.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file

sys.path.append(str(Path(__file__).parents[1] / "benches/peers"))
from binary import flashover  # noqa: E402

PUBLISHED = [
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
]
WRITTEN = [
    "resnet26d",
    "convnext_nano",
    "convnext_tiny",
    "efficientnet_b0",
    "tf_efficientnet_b3",
    "tf_efficientnetv2_s",
    "deit_tiny_patch16_224",
]
TOLERANCE = 1e-3
# A picture as the model takes it, and the model's logits or features for that.
Peer = tuple[Callable[[Image.Image], torch.Tensor], Callable[[torch.Tensor], torch.Tensor]]


def run(*arguments: object) -> str:
    done = subprocess.run([flashover(), *map(str, arguments)], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{arguments}: {done.stderr}")
    return done.stdout


def write_with_timm(name: str, picture: Path, folder: Path) -> None:
    """With the statistics of `picture`, without which a deep net's logits vanish or explode."""
    model = timm.create_model(name, num_classes=7)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    for key, parameter in model.named_parameters():
        if parameter.ndim == 1:
            parameter.uniform_(*((-0.2, 0.2) if key.endswith("bias") else (0.3, 0.7)))
    data = sys.modules["timm.data"]
    pixels = data.create_transform(**data.resolve_model_data_config(model))(Image.open(picture))
    model(torch.stack([pixels, pixels.flip(0), pixels.flip(1), torch.randn_like(pixels)]))
    hub: Any = sys.modules["timm.models._hub"]
    hub.save_for_hf(model, folder, safe_serialization=True)


def of_timm(name: str) -> tuple[torch.nn.Module, Peer]:
    source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
    model, data = timm.create_model(source, pretrained=True).eval(), sys.modules["timm.data"]
    return model, (data.create_transform(**data.resolve_model_data_config(model)), model)


def of_transformers(name: str, has_head: bool) -> Peer:
    library: Any = transformers
    kind = library.AutoModelForImageClassification if has_head else library.AutoModel
    model = kind.from_pretrained(name).eval()
    processor = library.AutoImageProcessor.from_pretrained(name, backend="pil")
    return (
        lambda image: processor(image, return_tensors="pt").pixel_values[0],
        lambda batch: model(batch).logits if has_head else model(batch).pooler_output,
    )


def check(name: str, picture: Path, scratch: Path) -> float:
    """The largest difference between the two sides."""
    has_head, twin = "dinov2" not in name, None
    if name.startswith("timm/") or Path(name).is_dir():
        twin, (transform, forward) = of_timm(name)
    else:
        transform, forward = of_transformers(name, has_head)
    pixels = transform(Image.open(picture))[None]
    expected = forward(pixels).numpy()[0]
    if not has_head:
        run("embed", picture, "-a", name, "--pretrained", "-o", scratch / "features.npy")
        return float(abs(np.load(scratch / "features.npy")[0] - expected).max())
    line = run("predict", picture, "-a", name, "--pretrained", "--json", "--logits")
    gaps = [json.loads(line)["logits"] - expected]
    if twin is not None and Path(name).is_dir():
        run("export", name, "-o", scratch / "export.safetensors")
        twin.load_state_dict(load_file(scratch / "export.safetensors"), strict=True)
        run("export", name, "-o", scratch / "export.onnx")
        session = onnxruntime.InferenceSession(scratch / "export.onnx")
        own = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
        mean, std = (torch.tensor(own[key])[:, None, None] for key in ("mean", "std"))
        gaps.append(session.run(None, {"images": (pixels * std + mean).numpy()})[0][0] - expected)
    return float(abs(np.array(gaps)).max())


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        scratch, picture = Path(folder), Path(folder, "picture.png")
        coarse = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
        Image.fromarray(coarse).resize((431, 317), Image.Resampling.BICUBIC).save(picture)
        for name in sys.argv[1:] or PUBLISHED + WRITTEN:
            source = name if "/" in name else str(scratch / name)
            if "/" not in name:
                write_with_timm(name, picture, Path(source))
            gap = check(source, picture, scratch)
            print(f"{name:32}{gap:.1e}", flush=True)
            worst = float(np.maximum(worst, gap))
    if not worst <= TOLERANCE:
        sys.exit(f"a model differs by {worst}")


if __name__ == "__main__":
    main()
