"""An image or a PDF's page as the picture that a model is sent: upright, scaled down, and with no metadata."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

from PIL import ExifTags, Image, ImageOps, ImageStat, UnidentifiedImageError

from workers.documents.decoding import Unreadable
from workers.documents.marks import SCANNED_PAGE, page_mark

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "AVIF")  # some others are read by starting a program
_MOST_DPI = 200  # more makes a small page dearer, and no easier to read
_LONG_SHAPE, _PART_SHAPE, _LEAST_PART = 3, 2, 1500  # heights: in widths, in widths, and in pixels
_SMALL_BYTES = 250_000  # up to here a picture is kept exact
_QUALITIES = (85, 65, 45, 30)  # the last is taken whatever its size, since print suffers below it


def read(
    data: bytes, name: str, pages: Sequence[int] = (), side: int = 0, pixels: int = 0, most_bytes: int = 1_400_000
) -> Iterator[str]:
    """A line for each of `pages`, with its media type and base64. With none, the text of an image: its marks."""
    if not pages:
        count = _page_count(_opened(data, name))
        yield from (f"{page_mark(number)}\n{SCANNED_PAGE}" for number in range(1, count + 1))
    start = data.find(b"%PDF-", 0, 1024 if name.lower().endswith(".pdf") else 5)
    for page in pages:
        image = _frame(data, name, page, side) if start < 0 else _pdf_page(data[start:], name, page, side, pixels)
        scale = min(_scale(image.width, image.height, side, pixels), 1)
        size = max(int(image.width * scale), 1), max(int(image.height * scale), 1)
        kind, encoded = _encoded(_opaque(image).resize(size, Image.Resampling.LANCZOS, reducing_gap=2), most_bytes)
        yield f"image/{kind} {base64.b64encode(encoded).decode()}"


def _scale(width: float, height: float, side: int, pixels: int) -> float:
    return min(side / max(width, height), math.sqrt(pixels / (width * height)))


def _opened(data: bytes, name: str) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise Unreadable(f"{name} is no PDF, nor an image of a kind that can be read: {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"{name} has too many pixels to read. Save a smaller copy") from None


def _page_count(image: Image.Image) -> int:
    return getattr(image, "n_frames", 1) if _has_pages(image) else _part_count(image)


def _has_pages(image: Image.Image) -> bool:
    """Scanners and faxes keep pages in a TIFF. In the other formats, frames are an animation or a preview."""
    return image.format == "TIFF" and getattr(image, "n_frames", 1) > 1


def _part_count(image: Image.Image) -> int:
    """A till roll or a long screenshot, scaled to fit as a whole, could not be read."""
    is_on_its_side = image.getexif().get(ExifTags.Base.Orientation, 1) > 4
    width, height = reversed(image.size) if is_on_its_side else image.size
    return math.ceil(height / max(_PART_SHAPE * width, _LEAST_PART)) if height > _LONG_SHAPE * width else 1


def _cut(image: Image.Image, before: int, parts: int) -> int:
    """The row at which so many parts end. It is the plainest one nearby, so that no line of print is halved."""
    row, reach = image.height * before // parts, image.height // parts // 10
    if before in (0, parts):
        return row
    band = _opaque(image.crop((0, row - reach, image.width, row + reach + 1))).convert("L")
    spread = [ImageStat.Stat(band.crop((0, y, band.width, y + 1))).stddev[0] for y in range(band.height)]
    return row - reach + min(range(band.height), key=lambda y: (round(spread[y]), abs(y - reach)))


def _frame(data: bytes, name: str, page: int, side: int) -> Image.Image:
    image = _opened(data, name)
    if page > (parts := _page_count(image)):
        raise Unreadable(f"{name} has no page {page}")
    if parts > 1 and not _has_pages(image):
        whole = ImageOps.exif_transpose(image)
        return whole.crop((0, _cut(whole, page - 1, parts), whole.width, _cut(whole, page, parts)))
    image.seek(page - 1)
    image.draft(None, (side, side))  # a large JPEG is decoded at a fraction of its size
    return ImageOps.exif_transpose(image)


def _pdf_page(data: bytes, name: str, page: int, side: int, pixels: int) -> Image.Image:
    from liteparse import LiteParse

    def parse(dpi: float | None) -> Any:
        settings = {"target_pages": str(page), "extract_screenshots": bool(dpi), "dpi": dpi}
        return LiteParse(ocr_enabled=False, render_form_fields=True, quiet=True, **settings).parse(data)

    if not (found := parse(None).pages):
        raise Unreadable(f"{name} has no page {page}")
    dpi = min(72 * _scale(found[0].width, found[0].height, side, pixels), _MOST_DPI)
    return Image.open(io.BytesIO(parse(dpi).screenshots[0].image_bytes), formats=["PNG"])


def _opaque(image: Image.Image) -> Image.Image:
    """In 8-bit grey or colour, on white where it is transparent."""
    if image.mode.startswith(("I", "F")):  # converting would clip all but the darkest 256 levels to white
        image = image.convert("F")
        brightest = cast(float, image.getextrema()[1]) or 1
        image = image.point(lambda level: level * (255 / brightest))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L", "F") else "RGB")


def _encoded(image: Image.Image, most_bytes: int) -> tuple[str, bytes]:
    """PNG for what is drawn, and JPEG for photographs and scans, which it makes far smaller."""

    def saved(kind: str, **options: int) -> bytes:
        image.save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    image.info.clear()
    if len(exact := saved("png", compress_level=3)) <= min(_SMALL_BYTES, most_bytes):
        return "png", exact
    for quality in _QUALITIES:
        if len(lossy := saved("jpeg", quality=quality)) <= most_bytes:
            break
    return ("png", exact) if len(exact) <= len(lossy) else ("jpeg", lossy)
