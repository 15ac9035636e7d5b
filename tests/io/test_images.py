"""Decoding and normalization of query images."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps

from shapedex import ParseError, Upload
from shapedex.search.encoding import load_example

OUTPUT_SIZE = 224
# The EXIF orientation that a viewer corrects by rotating 90° clockwise.
ROTATE_CLOCKWISE_ORIENTATION = 6


def draw_triangle():
    image = Image.new("L", (300, 200), 255)
    ImageDraw.Draw(image).polygon([(40, 30), (200, 60), (90, 170)], fill=90)
    return image


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def encode_rotated_jpeg():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = ROTATE_CLOCKWISE_ORIENTATION
    return encode_image(draw_triangle().rotate(90, expand=True), "JPEG", exif=exif, quality=95)


def encode_transparent_png(grey_level):
    """The triangle has `grey_level`, and the background is transparent."""
    alpha = draw_triangle().point(lambda value: 255 * (value < 255))
    return encode_image(Image.merge("LA", [Image.new("L", alpha.size, grey_level), alpha]))


@pytest.fixture
def load_pixels(process_pool):
    def load(name, data):
        return load_example(Upload(name, data), process_pool).to_rgb(OUTPUT_SIZE).astype(int)

    return load


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("cmyk.JPG", encode_image(draw_triangle().convert("CMYK"), "JPEG", quality=95)),
        ("rotated.jpeg", encode_rotated_jpeg()),
        ("lossless.webp", encode_image(draw_triangle().convert("RGB"), "WEBP", lossless=True)),
        ("palette_without_extension", encode_image(draw_triangle().convert("P"))),
        ("16_bit_png.jpg", encode_image(Image.fromarray(np.asarray(draw_triangle()).astype(np.uint16) * 257))),
        ("transparent.png", encode_transparent_png(90)),
        ("padded.png", encode_image(ImageOps.expand(draw_triangle(), (300, 10, 5, 90), 255))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_normalized_image_is_independent_of_its_encoding(load_pixels, name, data):
    expected = load_pixels("reference.png", encode_image(draw_triangle()))
    assert expected.shape == (OUTPUT_SIZE, OUTPUT_SIZE, 3)
    assert np.abs(load_pixels(name, data) - expected).mean() < 3


@pytest.mark.parametrize(
    "image", [draw_triangle().convert("I"), np.asarray(draw_triangle())[..., None]], ids=["int32", "single_channel"]
)
def test_in_memory_greyscale_image_equals_its_png(load_pixels, process_pool, image):
    expected = load_pixels("reference.png", encode_image(draw_triangle()))
    assert np.array_equal(load_example(image, process_pool).to_rgb(OUTPUT_SIZE), expected)


def test_white_subject_on_transparent_background_has_full_contrast(load_pixels):
    assert np.ptp(load_pixels("white.png", encode_transparent_png(255))) == 255


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("truncated.png", encode_image(draw_triangle())[:200], "not a valid image"),
        ("gif.png", encode_image(draw_triangle(), "GIF"), "not a PNG, JPEG or WebP"),
        ("uniform.png", encode_image(Image.new("RGB", (9, 9), "red")), "blank"),
        ("oversized.png", encode_image(Image.new("1", (13_000, 13_000))), "the limit is"),
        ("notes.txt", b"text", r"ends in one of \.stl"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parse_error_names_the_file_and_cause(load_pixels, name, data, message):
    with pytest.raises(ParseError, match=f"{name}: .*{message}"):
        load_pixels(name, data)
