"""Contact sheets: captioned thumbnails in a grid."""

import io
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from shapedex.geometry.thumbnail import THUMBNAIL_SIZE

_CAPTION_HEIGHT_PIXELS = 24
_FONT_SIZE_PIXELS = 15
_COLUMNS_PER_ROW = 1.5


def render_contact_sheet(thumbnails: Sequence[bytes], captions: Sequence[str], columns: int | None = None) -> bytes:
    """Return a PNG grid of PNG `thumbnails` above their `captions`. `columns` defaults to a landscape layout."""
    columns = columns or min(len(thumbnails), math.ceil(math.sqrt(_COLUMNS_PER_ROW * len(thumbnails))))
    cell_height = THUMBNAIL_SIZE + _CAPTION_HEIGHT_PIXELS
    sheet = Image.new("RGBA", (columns * THUMBNAIL_SIZE, math.ceil(len(thumbnails) / columns) * cell_height), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(_FONT_SIZE_PIXELS)
    for index, (thumbnail, caption) in enumerate(zip(thumbnails, captions, strict=True)):
        left, top = index % columns * THUMBNAIL_SIZE, index // columns * cell_height
        sheet.alpha_composite(Image.open(io.BytesIO(thumbnail)).convert("RGBA"), (left, top))
        draw.text((left + THUMBNAIL_SIZE // 2, top + THUMBNAIL_SIZE), caption, "black", font, anchor="ma")
    buffer = io.BytesIO()
    sheet.convert("RGB").save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
