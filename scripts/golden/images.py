"""Writes the files that flashover-data's tests compare with Pillow, torchvision and NumPy."""

import hashlib
import io
import json
import pickle
import struct
import zlib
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
    return files | rare_jpegs(noisy) | tiffs(noisy) | transparent(small) | turned(small) | flawed()


def rare_jpegs(noisy: Image.Image) -> dict[str, bytes]:
    usual = encode(noisy, "JPEG", subsampling="4:2:0")
    # Four by three MCUs of four luma blocks, whether those lie in a square or in a row.
    in_rows = usual.replace(
        struct.pack(">2H3B", 43, 53, 3, 1, 0x22), struct.pack(">2H3B", 21, 119, 3, 1, 0x41)
    )
    assert in_rows != usual
    return {
        "411.jpg": in_rows,
        "no-tables.jpg": usual[: usual.index(b"\xff\xc4")] + usual[usual.index(b"\xff\xda") :],
        "narrow-420.jpg": encode(noisy.crop((0, 0, 4, 19)), "JPEG", subsampling="4:2:0"),
        "narrow-422.jpg": encode(noisy.crop((0, 0, 3, 4)), "JPEG", subsampling="4:2:2"),
        "progressive.jpg": encode(noisy, "JPEG", progressive=True),
        "progressive-restarts.jpg": encode(
            picture(53, 43, noise=2), "JPEG", progressive=True, restart_marker_blocks=5
        ),
        "cmyk.jpg": encode(inks(noisy), "JPEG", subsampling="4:2:0"),
        "ycck.jpg": ycck(picture(24, 20, noise=0)),
    }


def tiffs(noisy: Image.Image) -> dict[str, bytes]:
    small = noisy.crop((0, 0, 13, 9))
    bilevel = picture(150, 21, noise=10).convert("1", dither=Image.Dither.NONE)
    bilevel.paste(0, (3, 4, 140, 6))
    fill_order, fax_options, predictor = 266, 292, 317
    return {
        "big.tiff": encode(small, "TIFF", big_tiff=True),
        "cmyk.tiff": encode(inks(small), "TIFF"),
        "packbits.tiff": encode(bilevel, "TIFF", compression="packbits"),
        "predictor.tiff": encode(small, "TIFF", compression="tiff_lzw", tiffinfo={predictor: 2}),
        "jpeg.tiff": encode(noisy.convert("YCbCr"), "TIFF", compression="jpeg", strip_size=2600),
        "fax-runs.tiff": encode(bilevel, "TIFF", compression="tiff_ccitt"),
        "fax-3.tiff": encode(bilevel, "TIFF", compression="group3"),
        "fax-3-2d.tiff": encode(bilevel, "TIFF", compression="group3", tiffinfo={fax_options: 5}),
        "fax-4.tiff": encode(bilevel, "TIFF", compression="group4", tiffinfo={fill_order: 2}),
    }


def transparent(small: Image.Image) -> dict[str, bytes]:
    translucent = small.copy()
    translucent.putalpha(small.getchannel("G"))
    return {
        "alpha.webp": encode(translucent, "WEBP", lossless=True),
        "alpha.tiff": encode(translucent, "TIFF"),
        "grey-alpha.tiff": encode(translucent.convert("LA"), "TIFF"),
        "palette-alpha.png": encode(translucent.quantize(16), "PNG"),
        "colour-key.png": encode(small, "PNG", transparency=small.getpixel((2, 2))),
        "transparent.gif": encode(small.quantize(16), "GIF", transparency=3),
    }


def turned(small: Image.Image) -> dict[str, bytes]:
    """An orientation in each place where Pillow looks for one."""
    xmp, tags = b'<rdf:Description tiff:Orientation="6"/>', exif(8).tobytes()
    png = encode(small, "PNG")

    def after_pixels(name: bytes, content: bytes) -> bytes:
        chunk = struct.pack(">I", len(content)) + name + content
        return png[:-12] + chunk + struct.pack(">I", zlib.crc32(chunk[4:])) + png[-12:]

    profile = zlib.compress(f"\nexif\n{len(tags):8}\n{tags.hex()}\n".encode())
    element = zlib.compress(b"<tiff:Orientation>5</tiff:Orientation>")
    # The same number as a 32-bit integer.
    wide = tags.replace(struct.pack(">HIH2x", 3, 1, 8), struct.pack(">HII", 4, 1, 8))
    files = {
        "turned-xmp.png": after_pixels(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + element),
        "turned-text.png": after_pixels(b"tEXt", b"XML:com.adobe.xmp\0" + xmp),
        "turned-late.png": after_pixels(b"eXIf", tags[6:]),
        "turned-profile.png": after_pixels(b"zTXt", b"Raw profile type exif\0\0" + profile),
        "turned-xmp.jpg": encode(small, "JPEG", xmp=xmp),
        "turned-both.jpg": encode(small, "JPEG", xmp=xmp, exif=tags, progressive=True),
        "turned-wide.jpg": encode(small, "JPEG", exif=wide),
        "turned-xmp.webp": encode(small, "WEBP", lossless=True, xmp=xmp),
        "turned-prefix.webp": encode(small, "WEBP", lossless=True, exif=tags[:6] + tags),
        "turned-tag.tiff": encode(small, "TIFF", exif=tags),
        "turned-xmp.tiff": encode(small, "TIFF", tiffinfo={700: xmp}),
    }
    assert wide != tags
    assert all(upright(file).size == small.size[::-1] for file in files.values())
    return files


def flawed() -> dict[str, bytes]:
    """Headers that Pillow forgives."""
    palette = picture(13, 9, noise=40).quantize(16)
    bmp, gif = encode(palette, "BMP"), encode(palette, "GIF")
    os2 = struct.pack("<2I", 14 + 64 + 4 * 16, 64) + bmp[18:54] + bytes(24)
    return {
        "short-offset.bmp": bmp[:10] + struct.pack("<I", 54) + bmp[14:],
        "os2.bmp": bmp[:10] + os2 + bmp[54:],
        "small-canvas.gif": gif[:6] + struct.pack("<2H", 5, 5) + gif[10:],
    }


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


def over_grey(file: bytes) -> Image.Image:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return Image.composite(image, Image.new("RGBA", image.size, (128,) * 3), image).convert("RGB")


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
        "decoded": {name: digest(over_grey(file)) for name, file in exact.items()},
        "plain": {name: digest(upright(file)) for name, file in exact.items()},
        "resizes": resizes(source),
        "trivial_augment": trivial_augment(source),
        "crops": crop_deciles(),
    }
    (GOLDEN / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
