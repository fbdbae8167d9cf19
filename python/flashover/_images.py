"""The images that `predict` and `embed` take."""

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ._errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image


def listed(images: object) -> list[object]:
    """`images` one by one. A single image counts as a list of one."""
    is_single = is_path(images) or not isinstance(images, Iterable)
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OSU":
        is_single = images.ndim != 4
    return list(images) if isinstance(images, Iterable) and not is_single else [images]


def is_path(image: object) -> bool:
    return isinstance(image, str | bytes | os.PathLike)


Pixels: TypeAlias = tuple[bytes, tuple[int, ...]]


def pixels(image: object, index: int, ignores_exif: bool) -> Pixels:
    """The values of a PIL image or an array, and their (height, width, channels)."""
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(image, pillow.Image):
        image = of_pillow(image, index, ignores_exif)
    if not hasattr(image, "__array__") and not hasattr(image, "__array_interface__"):
        raise refusal(index, f"is a {type(image).__name__}", "give a path, a PIL image or an array")
    array = np.asarray(image)
    if array.dtype != np.uint8:
        advice = "give uint8 values from 0 to 255, since the model does its own preprocessing"
        raise refusal(index, f"has values of {array.dtype}", advice)
    shape = (*array.shape, 1) if array.ndim == 2 else array.shape
    if len(shape) != 3 or shape[2] > 4 or array.size == 0:
        advice = "give [height, width], or [height, width, channels] with grey, RGB or RGBA"
        raise refusal(index, f"has the shape {list(array.shape)}", advice)
    return array.tobytes(), shape


def of_pillow(image: "Image", index: int, ignores_exif: bool) -> "Image":
    """The image upright and with its alpha, as Flashover would read its file."""
    from PIL import ImageOps

    if image.mode.startswith(("I", "F")):
        advice = "give its file's path, since Pillow's conversion would clip its values"
        raise refusal(index, "has more than 8 bits", advice)
    try:
        upright = image if ignores_exif else ImageOps.exif_transpose(image)
        return upright.convert("RGBA" if image.has_transparency_data else "RGB")
    except (OSError, ValueError) as cause:
        raise InputError(f"image {index} cannot be read: {cause}") from cause


def refusal(index: int, fault: str, advice: str) -> InputError:
    return InputError(f"image {index} {fault}\n  help: {advice}")
