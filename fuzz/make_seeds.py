"""Writes the seeds that the tests' files lack: TIFFs of each layout, and small PyTorch files."""

import argparse
import io
import struct
import zlib
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from PIL import Image

SEEDS = Path(__file__).parent / "seeds"
SIDE = 4
NOISE = bytes(37 * index % 256 for index in range(512))

WIDTH, HEIGHT, BITS, COMPRESSION, PHOTOMETRIC = 256, 257, 258, 259, 262
OFFSETS, SAMPLES, ROWS_PER_STRIP, LENGTHS, PLANAR = 273, 277, 278, 279, 284
PREDICTOR, COLOR_MAP, TILE_WIDTH, TILE_HEIGHT = 317, 320, 322, 323
EXTRA_SAMPLES, SAMPLE_FORMAT, SUBSAMPLING = 338, 339, 530

Tags = dict[int, list[int]]


def tiff(tags: Tags, chunk: bytes, chunks: int = 1, order: str = "<") -> bytes:
    """Every tag holds 32-bit integers, and all strips or tiles share the one `chunk`."""
    places = {OFFSETS: [8] * chunks, LENGTHS: [len(chunk)] * chunks}
    tags = {WIDTH: [SIDE], HEIGHT: [SIDE], BITS: [8], PHOTOMETRIC: [1]} | places | tags
    body, entries = chunk, b""
    for tag, values in sorted(tags.items()):
        field = struct.pack(f"{order}{len(values)}I", *values)
        if len(values) > 1:
            field, body = struct.pack(f"{order}I", 8 + len(body)), body + field
        entries += struct.pack(f"{order}HHI", tag, 4, len(values)) + field
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def tiffs() -> dict[str, bytes]:
    webp = io.BytesIO()
    Image.frombytes("RGB", (SIDE, SIDE), NOISE[:48]).save(webp, "WEBP", lossless=True)
    plain, deflated = NOISE[:160], zlib.compress(NOISE)
    rgb = {PHOTOMETRIC: [2], SAMPLES: [3]}
    return {
        "tiles": tiff(rgb | {TILE_WIDTH: [3], TILE_HEIGHT: [3]}, plain, 4),
        "planes": tiff(rgb | {SAMPLES: [5], PLANAR: [2], EXTRA_SAMPLES: [0, 1]}, plain, 5),
        "float": tiff({BITS: [32], SAMPLE_FORMAT: [3], COMPRESSION: [8], PREDICTOR: [3]}, deflated),
        "signed": tiff(
            {BITS: [16], SAMPLE_FORMAT: [2], COMPRESSION: [8], PREDICTOR: [2]}, deflated, order=">"
        ),
        "packed": tiff({BITS: [12], SAMPLES: [2], ROWS_PER_STRIP: [3]}, plain, 2),
        "palette": tiff({BITS: [2], PHOTOMETRIC: [3], COLOR_MAP: list(NOISE[:12])}, plain),
        "ycbcr": tiff(rgb | {PHOTOMETRIC: [6], SUBSAMPLING: [2, 2]}, plain),
        "lab": tiff(rgb | {PHOTOMETRIC: [8]}, plain),
        "cmyk": tiff({BITS: [16], PHOTOMETRIC: [5], SAMPLES: [4]}, plain),
        "webp": tiff(rgb | {COMPRESSION: [50001]}, webp.getvalue()),
    }


def checkpoint() -> dict[str, object]:
    base = torch.arange(6.0).reshape(2, 3)
    state = OrderedDict(a=base, b=base.T, c=base[:1].expand(2, 3), d=torch.tensor(1).bfloat16())
    others = [
        torch.nn.Parameter(base),
        argparse.Namespace(lr=0.1),
        np.zeros(1),
        {1},
        b"a",
        2**70,
        base.to_sparse(),
    ]
    return {"state_dict": state, "arch": "smallnet", "epoch": 1, "others": others}


for name, content in tiffs().items():
    (SEEDS / "image" / f"{name}.tiff").write_bytes(content)
# With checksums, every mutation of a zip's entries would be refused.
torch.serialization.set_crc32_options(False)
torch.save(checkpoint(), SEEDS / "weights" / "zip.pt")
for protocol in 2, 4:
    path = SEEDS / "weights" / f"legacy-{protocol}.pt"
    torch.save(checkpoint(), path, pickle_protocol=protocol, _use_new_zipfile_serialization=False)
