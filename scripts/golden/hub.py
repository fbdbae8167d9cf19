"""Writes the logits of timm's and transformers' models, on weights that follow from their names.

Each runs at another size than its own, so that position embeddings are resampled.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from architectures import TARGET, noise, text_hash, weights
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

CLASSES = 40
TIMM = {
    "resnet10t": 67,
    "seresnext26d_32x4d": 67,
    "convnext_atto": 67,
    "efficientnet_b1": 67,
    "tf_efficientnet_b0": 70,
    "tf_efficientnetv2_s": 67,
    "vit_tiny_patch16_224": 80,
    "vit_small_patch14_dinov2": 56,
}
TOKENS = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "patch_size": 4}
STAGES = {"embedding_size": 8, "hidden_sizes": [8, 24], "depths": [2, 1]}
TRANSFORMERS: dict[str, tuple[str, dict[str, Any]]] = {
    "bottleneck": ("resnet", STAGES | {"downsample_in_bottleneck": True}),
    "basic": ("resnet", STAGES | {"layer_type": "basic", "downsample_in_first_stage": True}),
    "vit": ("vit", TOKENS | {"intermediate_size": 40, "image_size": 16, "qkv_bias": False}),
    "dinov2": ("dinov2", TOKENS | {"image_size": 44}),
}
SIZE = 28


def with_noise(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: weights(name, like) for name, like in state.items()}


def images(size: int) -> Tensor:
    return noise("images", torch.Size([2, size, size, 3])).permute(0, 3, 1, 2)


def describe(config: dict[str, Any], state: dict[str, Tensor], size: int) -> str:
    shapes = "".join(f"{name}{list(state[name].shape) or [1]}" for name in sorted(state))
    return json.dumps({"config": config, "size": size, "hash": text_hash(shapes)})


def of_timm(name: str, size: int) -> tuple[Tensor, str]:
    options: dict[str, Any] = {"dynamic_img_size": True} if name.startswith("vit") else {}
    model: nn.Module = timm.create_model(name, num_classes=CLASSES, **options).eval()
    model.load_state_dict(with_noise(model.state_dict()))
    own_size = timm.models.get_pretrained_cfg_value(name, "input_size")
    config = {"architecture": name, "pretrained_cfg": {"input_size": own_size}}
    return model(images(size)), describe(config, model.state_dict(), size)


def of_transformers(kind: str, settings: dict[str, Any]) -> tuple[Tensor, str]:
    """Through a file, since transformers stores other names than it has in memory."""
    auto: Any = transformers.AutoModelForImageClassification
    config = transformers.AutoConfig.for_model(kind, num_labels=CLASSES, **settings)
    with tempfile.TemporaryDirectory() as folder:
        auto.from_config(config).save_pretrained(folder)
        state = with_noise(load_file(Path(folder, "model.safetensors")))
        save_file(state, Path(folder, "model.safetensors"), {"format": "pt"})
        model = auto.from_pretrained(folder).eval()
        saved = json.loads(Path(folder, "config.json").read_text())
    options = {"interpolate_pos_encoding": True} if kind == "vit" else {}
    saved = {key: value for key, value in saved.items() if "label" not in key}
    return model(images(SIZE), **options).logits, describe(saved, state, SIZE)


@torch.no_grad()
def main() -> None:
    cases = {f"timm/{name}": of_timm(name, size) for name, size in TIMM.items()}
    cases |= {f"transformers/{name}": of_transformers(*it) for name, it in TRANSFORMERS.items()}
    logits = {name: case[0].contiguous() for name, case in cases.items()}
    save_file(logits, TARGET / "hub.safetensors", {name: case[1] for name, case in cases.items()})


if __name__ == "__main__":
    main()
