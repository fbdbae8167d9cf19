"""Writes the files that flashover-data's tests compare with Pillow, torchvision and NumPy."""

import hashlib
import io
import json
import pickle
import struct
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageChops, ImageOps
from torchvision import transforms
from torchvision.transforms import autoaugment

GOLDEN = Path(__file__).resolve().parents[2] / "crates/flashover-data/tests/golden"
FILTERS = {
    "bilinear": transforms.InterpolationMode.BILINEAR,
    "bicubic": transforms.InterpolationMode.BICUBIC,
}


def picture(width: int, height: int, noise: float) -> Image.Image:
    """Waves that differ by channel and have no symmetry, plus noise."""
    y, x = np.mgrid[:height, :width]
    waves = np.stack([np.sin(x / 7 + y / 19), np.cos(y / 5 - x / 23), np.sin((x + y) / 11)], -1)
    grain = np.random.default_rng(0).normal(0, noise, waves.shape)
    return Image.fromarray((128 + 90 * waves + grain).clip(0, 255).astype(np.uint8))


def digest(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()[:12]


def encode(image: Image.Image, kind: str, **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def exif(orientation: int) -> Image.Exif:
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def exact_files() -> dict[str, bytes]:
    """Files whose pixels must be Pillow's to the byte."""
    noisy, small = picture(53, 43, noise=40), picture(13, 9, noise=40)
    translucent = small.copy()
    translucent.putalpha(small.getchannel("G"))
    # With its sides and sampling factors swapped, a 4:2:2 scan is a valid 4:4:0 one.
    wide = encode(noisy, "JPEG", subsampling="4:2:2")
    tall = wide.replace(
        struct.pack(">2H3B", 43, 53, 3, 1, 0x21), struct.pack(">2H3B", 53, 43, 3, 1, 0x12)
    )
    assert tall != wide
    files = {
        "444.jpg": encode(noisy, "JPEG", subsampling="4:4:4", quality=98),
        "422.jpg": wide,
        "440.jpg": tall,
        "420.jpg": encode(noisy, "JPEG", subsampling="4:2:0", optimize=True),
        "420-even.jpg": encode(picture(48, 32, noise=40), "JPEG", subsampling="4:2:0"),
        "restarts.jpg": encode(noisy, "JPEG", restart_marker_blocks=3),
        "grey.jpg": encode(noisy.convert("L"), "JPEG"),
        "rgb.png": encode(small, "PNG"),
        "grey.png": encode(small.convert("L"), "PNG"),
        "one-bit.png": encode(small.convert("1"), "PNG"),
        "palette.png": encode(small.quantize(16), "PNG", transparency=3),
        "alpha.png": encode(translucent, "PNG"),
        "grey-alpha.png": encode(translucent.convert("LA"), "PNG"),
        "rotated.png": encode(small, "PNG", exif=exif(6)),
        "lossless.webp": encode(small, "WEBP", lossless=True),
        "rotated.webp": encode(small, "WEBP", lossless=True, exif=exif(8)),
        "rgb.bmp": encode(small, "BMP"),
        "palette.bmp": encode(small.quantize(16), "BMP"),
        "rgb.tiff": encode(small, "TIFF", compression="tiff_lzw"),
        "palette.tiff": encode(small.quantize(16), "TIFF"),
        "animated.gif": encode(small, "GIF", save_all=True, append_images=[small.rotate(180)]),
        "rgb.ppm": encode(small, "PPM"),
        "grey.pgm": encode(small.convert("L"), "PPM"),
    }
    for orientation in range(1, 9):
        photo = picture(35, 21, noise=5)
        files[f"exif-{orientation}.jpg"] = encode(photo, "JPEG", exif=exif(orientation))
    return files


def inks(image: Image.Image) -> Image.Image:
    """CMYK that uses black, which Pillow's own conversion leaves empty."""
    rgb = np.asarray(image) / 255
    lightest = rgb.max(-1, keepdims=True)
    cmyk = np.concatenate([1 - rgb / lightest, 1 - lightest], -1)
    return Image.frombytes("CMYK", image.size, (255 * cmyk).round().astype(np.uint8).tobytes())


def ycck(image: Image.Image) -> bytes:
    """A CMYK JPEG as Photoshop saves it. Pillow inverts what it writes, and cannot write this."""
    *colours, black = inks(image).split()
    planes = ImageChops.invert(Image.merge("RGB", colours).convert("YCbCr")).split()
    file = bytearray(encode(Image.merge("CMYK", [*planes, black]), "JPEG", quality=100))
    file[file.index(b"Adobe") + 11] = 2
    assert np.abs(np.asarray(upright(bytes(file)), int) - np.asarray(image)).mean() < 1
    return bytes(file)


def close_files() -> dict[str, bytes]:
    """Files whose pixels must be near those of `colour.png` or `grey.png`."""
    colour = picture(24, 20, noise=0)
    grey = colour.convert("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    best: dict[str, Any] = {"quality": 100, "subsampling": 0}
    return {
        "colour.png": encode(colour, "PNG"),
        "colour-progressive.jpg": encode(colour, "JPEG", progressive=True, **best),
        "colour-cmyk.jpg": encode(inks(colour), "JPEG", **best),
        "colour-ycck.jpg": ycck(colour),
        "colour-rgb.jpg": encode(colour, "JPEG", keep_rgb=True, **best),
        "colour-cmyk.tiff": encode(inks(colour), "TIFF"),
        "colour-lossy.webp": encode(colour, "WEBP", quality=100),
        "grey.png": encode(grey, "PNG"),
        "grey-progressive.jpg": encode(grey, "JPEG", progressive=True, quality=100),
        "grey-16-bit.png": encode(deep, "PNG"),
        "grey-16-bit.tiff": encode(deep, "TIFF"),
    }


def upright(file: bytes) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def resizes(source: Image.Image) -> list[dict[str, Any]]:
    cases = []
    for width, height in [(61, 47), (47, 47), (20, 47), (61, 9), (1, 1), (3, 40)]:
        for resize, size in [(8, 7), (16, 13), (47, 32), (70, 65), (10, 15)]:
            for name, mode in FILTERS.items():
                part = source.crop((0, 0, width, height))
                result = transforms.CenterCrop(size)(transforms.Resize(resize, mode)(part))
                case = {"width": width, "height": height, "resize": resize, "size": size}
                cases.append(case | {"filter": name, "digest": digest(result)})
    return cases


def trivial_augment(source: Image.Image) -> list[str]:
    """Every result that TrivialAugmentWide can give."""
    nearest = transforms.InterpolationMode.NEAREST
    space = transforms.TrivialAugmentWide()._augmentation_space(31)
    return sorted(
        {
            digest(autoaugment._apply_op(source, name, sign * magnitude, nearest, None))
            for name, (magnitudes, signed) in space.items()
            # Single precision makes a shift of 16 into 15.999999, which is then cut to 15.
            for magnitude in magnitudes.double().round(decimals=4).reshape(-1).tolist()
            for sign in ([1, -1] if signed else [1])
        }
    )


def crop_deciles() -> list[dict[str, Any]]:
    """The deciles of RandomResizedCrop's top, left, height and width."""
    torch.manual_seed(0)
    cases = []
    for width, height in [(500, 375), (200, 900)]:
        image = Image.new("RGB", (width, height))
        draw = transforms.RandomResizedCrop.get_params
        crops = [draw(image, (0.08, 1.0), (3 / 4, 4 / 3)) for _ in range(50_000)]
        columns = np.array(crops).T
        deciles = np.quantile(columns, np.arange(1, 10) / 10, axis=1, method="lower").T
        # Sides are whole numbers, so the share at or below a decile is not exactly its tenth.
        shares = (columns[:, None] <= deciles[..., None]).mean(-1).round(4)
        cases.append({"size": [width, height], "at": deciles.tolist(), "shares": shares.tolist()})
    return cases


def cifar_pickles() -> dict[str, bytes]:
    """Two images, whose byte `n` is `n % 251`, labelled 1 and 0."""
    data = (np.arange(2 * 3072) % 251).astype(np.uint8).reshape(2, 3072)
    # The published files were written by Python 2, whose strings Python 3 cannot write.
    python2 = (
        b"\x80\x02}q\x01(U\x04dataq\x02cnumpy.core.multiarray\n_reconstruct\nq\x03"
        b"cnumpy\nndarray\nq\x04K\x00\x85U\x01b\x87Rq\x05(K\x01K\x02M\x00\x0c\x86"
        b"cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01\x87Rq\x07"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T"
        + struct.pack("<I", data.size)
        + data.tobytes()
        + b"tbU\x06labelsq\x08]q\x09(K\x01K\x00eU\x0bfine_labelsq\x0a]q\x0b(K\x01K\x00eu."
    )
    assert (pickle.loads(python2, encoding="bytes")[b"data"] == data).all()
    batch = {"data": data, "labels": [1, 0], "fine_labels": [1, 0]}
    names = {b"label_names": [b"cat", b"dog"], b"fine_label_names": [b"cat", b"dog"]}
    return {
        "python2": python2,
        "protocol2": pickle.dumps(batch, 2),
        "protocol4": pickle.dumps(batch, 4),
        "protocol5": pickle.dumps(batch, 5),
        "meta": pickle.dumps(names, 2),
    }


def main() -> None:
    exact, source = exact_files(), picture(61, 47, noise=30)
    folders = {"exact": exact, "close": close_files(), "cifar": cifar_pickles()}
    for folder, files in folders.items():
        (GOLDEN / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (GOLDEN / folder / name).write_bytes(content)
    # Narrower than the full range, so that auto-contrast has work to do.
    source = source.point(lambda level: 20 + level * 3 // 4)
    source.save(GOLDEN / "source.png")
    expected = {
        "decoded": {name: digest(upright(file)) for name, file in exact.items()},
        "resizes": resizes(source),
        "trivial_augment": trivial_augment(source),
        "crops": crop_deciles(),
    }
    (GOLDEN / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
