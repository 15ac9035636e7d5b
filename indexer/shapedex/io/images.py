"""Normalize a photograph, screenshot or sketch so that it resembles a rendered view."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from shapedex.arrays import Array
from shapedex.errors import ParseError

MAX_PIXELS = 150_000_000
_WORKING_SIZE = 896
# A pixel within this many grey levels of the border's median is background.
_BACKGROUND_TOLERANCE = 12
# The side of the output square, relative to the longer side of the subject.
_PADDING_FACTOR = 1.06
# `Image.open` would warn about large images, and filtering warnings changes process-wide state.
_DECODERS: dict[bytes, Callable[[io.BytesIO], Image.Image]] = {
    b"\x89PNG": PngImagePlugin.PngImageFile,
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    b"RIFF": WebPImagePlugin.WebPImageFile,
}


@dataclass(frozen=True, eq=False)
class QueryImage:
    """A square greyscale image whose subject is centred."""

    # (side, side) uint8
    pixels: Array

    def to_rgb(self, size: int) -> Array:
        """Return `(size, size, 3)` uint8 pixels."""
        return np.asarray(Image.fromarray(self.pixels).resize((size, size), Image.Resampling.BICUBIC).convert("RGB"))


def parse_image(data: bytes) -> QueryImage:
    decoder = next((decoder for magic, decoder in _DECODERS.items() if data.startswith(magic)), None)
    if decoder is None:
        raise ParseError("it is not a PNG, JPEG or WebP image")
    with _translate_image_errors():
        image = decoder(io.BytesIO(data))
        _check_pixel_count(image)
        image.draft(None, (_WORKING_SIZE, _WORKING_SIZE))
        return _center_subject(_to_greyscale(image))


def convert_image(image: Image.Image | Array) -> QueryImage:
    """Accept a Pillow image, or an `(h, w)`, `(h, w, 3)` or `(h, w, 4)` array: uint8, or floats from 0 to 1."""
    with _translate_image_errors():
        if isinstance(image, Image.Image) and image.mode == "F" and np.asarray(image).max() <= 1:
            image = np.asarray(image)
        if isinstance(image, np.ndarray):
            image = Image.fromarray(_to_uint8(image[..., 0] if image.shape[2:] == (1,) else image))
        _check_pixel_count(image)
        return _center_subject(_to_greyscale(image.copy()))


def _to_uint8(pixels: Array) -> Array:
    if pixels.dtype.kind in "fb" and pixels.min() >= 0 and pixels.max() <= 1:
        return np.round(pixels * 255).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise ParseError(
            f"an image array must be uint8, or floats from 0 to 1, not {pixels.dtype} up to {pixels.max()}"
        )
    return pixels


@contextmanager
def _translate_image_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        raise ParseError(f"it is not a valid image: {error}") from error


def _check_pixel_count(image: Image.Image) -> None:
    if (pixel_count := image.width * image.height) > MAX_PIXELS:
        raise ParseError(f"it has {pixel_count:,} pixels; the limit is {MAX_PIXELS:,}")


def _to_greyscale(image: Image.Image) -> Array:
    """Apply the EXIF orientation, downscale and remove transparency. `image` is modified."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16") or (image.mode == "I" and np.asarray(image).max() > 255):
        # Pillow would clip 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGBA")
    image.thumbnail((_WORKING_SIZE, _WORKING_SIZE))
    if image.mode != "RGBA":
        return np.asarray(image.convert("L"))
    grey, alpha = image.convert("LA").split()
    # White strokes on a transparent background would be invisible on white.
    is_white = np.asarray(grey)[np.asarray(alpha) > 127].min(initial=255) > 255 - 2 * _BACKGROUND_TOLERANCE
    return np.asarray(Image.composite(grey, Image.new("L", image.size, 0 if is_white else 255), alpha))


def _center_subject(grey: Array) -> QueryImage:
    """Crop a uniform border, and pad to a square."""
    background = int(np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])))
    rows, columns = np.nonzero(np.abs(grey.astype(int) - background) > _BACKGROUND_TOLERANCE)
    if not len(rows):
        raise ParseError("the image is blank")
    subject = Image.fromarray(grey[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1])
    side = round(_PADDING_FACTOR * max(subject.size))
    square = Image.new("L", (side, side), background)
    square.paste(subject, ((side - subject.width) // 2, (side - subject.height) // 2))
    return QueryImage(np.asarray(square))
