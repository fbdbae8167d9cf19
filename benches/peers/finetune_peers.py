"""One of Flashover's peers on one fine-tuning job. `finetune.py` runs it.

Usage: python benches/peers/finetune_peers.py regression|fastai JOB ARCH SIZE SEED

It prints the top-1 on the unseen images, and the seconds that it took after its imports.
"""

import contextlib
import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torchvision import datasets, transforms


def regression(job: Path, arch: str, size: int) -> tuple[float, float]:
    from sklearn.linear_model import LogisticRegression

    start = time.perf_counter()
    model = timm.create_model(arch, pretrained=True, num_classes=0).eval()
    model = model.to(memory_format=torch.channels_last)
    # Flashover's crops: the weights' own ratio, and thumbnails whole.
    is_thumbnail = max(Image.open(next(job.glob("images/*/*"))).size) <= 64
    resize = size if is_thumbnail else math.floor(size * 235 / 224)
    crop = transforms.Compose(
        [
            transforms.Resize(resize, transforms.InterpolationMode.BICUBIC),
            transforms.CenterCrop(size),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )

    @torch.inference_mode()
    def features(folder: str) -> tuple[Any, list[int]]:
        images = datasets.ImageFolder(job / folder, crop)
        loader = torch.utils.data.DataLoader(images, 32, num_workers=2)
        batches = (batch.contiguous(memory_format=torch.channels_last) for batch, _ in loader)
        return torch.cat([model(batch) for batch in batches]).numpy(), images.targets

    fitted = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000)
    top1 = fitted.fit(*features("images")).score(*features("unseen"))
    return 100 * top1, time.perf_counter() - start


def fastai(job: Path, arch: str, size: int, seed: int) -> tuple[float, float]:
    # fastai imports this decorator, which PyTorch has dropped. Training uses nothing that it marks.
    if not hasattr(torch.jit, "script"):
        setattr(torch.jit, "script", lambda function: function)  # noqa: B010
    import fastai.vision.all as vision

    start = time.perf_counter()
    vision.set_seed(seed)
    loaders = vision.ImageDataLoaders.from_folder(
        job / "images",
        valid_pct=0.1,
        seed=seed,
        bs=32,
        item_tfms=vision.Resize(size),
        batch_tfms=vision.aug_transforms(),
    )
    learner = vision.vision_learner(loaders, arch)
    with learner.no_bar():
        learner.fine_tune(10)
        unseen = loaders.test_dl(vision.get_image_files(job / "unseen"), with_labels=True)
        probabilities, labels = learner.get_preds(dl=unseen)
    return 100 * float(vision.accuracy(probabilities, labels)), time.perf_counter() - start


def main() -> None:
    side, job, arch, size, seed = sys.argv[1:]
    with contextlib.redirect_stdout(sys.stderr):
        if side == "regression":
            top1, seconds = regression(Path(job), arch, int(size))
        else:
            top1, seconds = fastai(Path(job), arch, int(size), int(seed))
    print(json.dumps({"top1": top1, "seconds": seconds}))


if __name__ == "__main__":
    main()
