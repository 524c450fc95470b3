"""The picture that is made of an image or a page. These call the child's code in this process."""

import base64
import io
import random

import pytest
from PIL import Image

from workers.documents import rendering
from workers.documents.decoding import Unreadable
from workers.documents.marks import pages_to_see


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def half_dark(mode="L", size=(80, 40), dark=0, light=255):
    """Dark on the left, and light on the right."""
    image = Image.new(mode, size, light)
    image.paste(Image.new(mode, (size[0] // 2, size[1]), dark))
    return image


def rendered(data, name="a.png", page=1, side=2000, pixels=4_000_000):
    (line,) = rendering.read(data, name, [page], side, pixels)
    media_type, encoded = line.split()
    image = Image.open(io.BytesIO(base64.b64decode(encoded)))
    assert image.get_format_mimetype() == media_type and len(encoded) < 2_000_000
    return image


def sides(image):
    grey = image.convert("L")
    return ["dark" if grey.getpixel((x * grey.width // 4, grey.height // 2)) < 100 else "light" for x in (1, 3)]


@pytest.mark.parametrize(
    "data",
    [
        *(saved(half_dark(), kind) for kind in ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "AVIF", "PDF")),
        saved(half_dark().convert("1"), "TIFF", compression="group4"),
        saved(half_dark().convert("CMYK"), "JPEG"),
        saved(half_dark("I;16", dark=4000, light=60_000), "PNG"),
        saved(half_dark("RGBA", dark=(0, 0, 0, 255), light=(0, 0, 0, 0)), "PNG"),
        saved(half_dark(light=1), "PNG", transparency=1),
    ],
    ids=lambda data: data[:4].hex(),
)
def test_every_kind_of_image_looks_as_it_does_in_a_viewer(data):
    assert sides(rendered(data)) == ["dark", "light"]


def test_a_photograph_is_turned_upright_and_loses_its_metadata():
    exif = Image.Exif()
    exif.update({0x0112: 8, 0x010F: "A camera's maker"})
    image = rendered(saved(half_dark().rotate(-90, expand=True), "JPEG", exif=exif, comment="At home"))
    assert (image.size, sides(image)) == ((80, 40), ["dark", "light"])
    assert not image.getexif() and "comment" not in image.info


@pytest.mark.parametrize(
    ("size", "side", "pixels", "expected"),
    [((800, 100), 400, 10**6, (400, 50)), ((800, 800), 2000, 40_000, (200, 200)), ((30, 20), 2000, 10**6, (30, 20))],
)
def test_an_image_is_scaled_down_to_both_limits_and_never_up(size, side, pixels, expected):
    assert rendered(saved(half_dark(size=size), "PNG"), side=side, pixels=pixels).size == expected


def test_a_poster_is_drawn_at_the_size_that_is_sent():
    poster = saved(half_dark(), "PDF", resolution=0.5)  # 160 inches wide
    assert 990 <= rendered(poster, "a.pdf", side=1000).width <= 1000


def test_a_noisy_scan_is_kept_small():
    noise = Image.frombytes("L", (1500, 2000), random.Random(0).randbytes(3_000_000))
    assert rendered(saved(noise, "BMP")).format == "JPEG"


@pytest.mark.parametrize(("kind", "pages"), [("TIFF", [1, 2]), ("GIF", [1])])
def test_only_a_tiff_has_several_pages(kind, pages):
    data = saved(half_dark(), kind, save_all=True, append_images=[half_dark(dark=255, light=0)])
    assert pages_to_see("\n".join(rendering.read(data, "a"))) == pages
    assert sides(rendered(data, page=pages[-1])) == (["light", "dark"] if pages[1:] else ["dark", "light"])


@pytest.mark.parametrize(
    ("data", "page", "problem"),
    [
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", 1, "a.png is no PDF, nor an image"),
        (saved(half_dark(), "PNG"), 2, "a.png has no page 2"),
        (saved(half_dark(), "PDF"), 2, "a.png has no page 2"),
    ],
    ids=["postscript", "image", "pdf"],
)
def test_what_cannot_be_drawn_is_named(data, page, problem):
    with pytest.raises(Unreadable, match=problem):
        rendered(data, page=page)
