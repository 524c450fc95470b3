import base64
import io

import pytest
from PIL import ExifTags, Image, ImageDraw

from workers.documents import rendering
from workers.documents.marks import pages_to_see

LINE, PITCH = 30, 47


def roll(width, height, on_its_side=False):
    """With a black bar for each line of print."""
    image, exif, file = Image.new("L", (width, height), "white"), Image.Exif(), io.BytesIO()
    for top in range(5, height - LINE, PITCH):
        ImageDraw.Draw(image).rectangle((20, top, width - 20, top + LINE - 1), "black")
    exif[ExifTags.Base.Orientation] = 6 if on_its_side else 1
    (image.transpose(Image.Transpose.ROTATE_90) if on_its_side else image).save(file, "png", exif=exif)
    return file.getvalue()


def pictures(data):
    pages = pages_to_see("\n".join(rendering.read(data, "a.png")))
    lines = rendering.read(data, "a.png", pages, 2000, 4_000_000)
    return [Image.open(io.BytesIO(base64.b64decode(line.split()[1]))) for line in lines]


@pytest.mark.parametrize("on_its_side", [False, True])
def test_a_long_image_is_sent_in_legible_parts_that_halve_no_line(on_its_side):
    parts = pictures(roll(600, 7000, on_its_side))
    assert [part.width for part in parts] == [600] * 5 and sum(part.height for part in parts) == 7000
    assert all(sum(part.getpixel((300, y)) == 0 for y in range(part.height)) % LINE == 0 for part in parts)


@pytest.mark.parametrize("size", [(1170, 2532), (300, 1400), (7000, 600)], ids=["phone", "small", "wide"])
def test_any_other_image_is_one_picture(size):
    assert len(pictures(roll(*size))) == 1
