import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from padchannel.data.decode import jpeg
from padchannel.data.decode.pictures import Box, open_picture, whole
from padchannel.data.pack import records
from padchannel.data.pack.tiles import TiledPicture, tile
from padchannel.errors import InputError
from tests.data.helpers import encode, picture, pillow_pixels

PHOTO = picture(160, 144)
JPEG = encode(PHOTO)


def with_segment(marker, body):
    return JPEG[:2] + struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body + JPEG[2:]


def sideways():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode(PHOTO, exif=exif)


ODD_FILES = {
    "PNG": encode(PHOTO, "PNG"),
    "WebP": encode(PHOTO, "WEBP"),
    "CMYK": encode(PHOTO.convert("CMYK")),
    "greyscale": encode(PHOTO.convert("L")),
    "coded as RGB": encode(PHOTO, keep_rgb=True, subsampling=0),
    "progressive": encode(PHOTO, progressive=True),
    "restart markers": encode(PHOTO, restart_marker_rows=1),
    "palette": encode(PHOTO.convert("P"), "PNG"),
    "alpha": encode(PHOTO.convert("RGBA"), "PNG"),
    "orientation tag": sideways(),
    "broken EXIF": with_segment(0xE1, b"Exif\0\0II*\0\x08\0\0\0\xff\x7f" + b"\xff" * 20),
    "broken XMP": with_segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0<\xff\xfe"),
    "thumbnail": with_segment(0xE1, encode(picture(8, 8))),
    "bytes after the end": JPEG + b"\0junk",
    "bytes before the end": JPEG[:-2] + b"junk" * 8 + JPEG[-2:],
    "bytes within the header": JPEG[:20] + b"\0\0" + JPEG[20:],
    "a few pixels wide": encode(picture(3, 500)),
    "one pixel": encode(picture(1, 1)),
}
BAD_FILES = {
    "empty": b"",
    "text": b"<html>Not found</html>",
    "cut in the header": JPEG[:100],
    "cut in the pixels": JPEG[:-500],
    "cut and closed again": JPEG[:-500] + jpeg.END,
    "cut and closed again, CMYK": ODD_FILES["CMYK"][:-500] + jpeg.END,
    "cut, with restart markers": ODD_FILES["restart markers"][:-900] + jpeg.END,
    "cut and padded with zeros": JPEG[:-500] + bytes(500),
    "cut, progressive": ODD_FILES["progressive"][:-500],
    "cut PNG": ODD_FILES["PNG"][:-500],
}


@st.composite
def jpegs_and_boxes(draw):
    width, height = draw(st.integers(1, 100)), draw(st.integers(1, 100))
    image = picture(width, height, draw(st.integers(0, 99))).convert(
        draw(st.sampled_from(["RGB", "RGB", "L"]))
    )
    options = {
        "subsampling": draw(st.integers(0, 2)),
        "quality": draw(st.sampled_from([30, 75, 100])),
        "progressive": draw(st.booleans()),
    }
    boxes = []
    for _ in range(8):
        top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
        size = draw(st.integers(1, height - top)), draw(st.integers(1, width - left))
        boxes.append(Box(top, left, *size))
    return encode(image, **options), [*boxes, Box(height - 1, width - 1, 1, 1), Box(0, 0, 1, 1)]


@settings(max_examples=200)
@given(jpegs_and_boxes())
def test_a_partial_decode_equals_a_crop_of_the_full_one(case):
    data, boxes = case
    source = open_picture(bytearray(data))
    for box in boxes:
        assert np.array_equal(source.crop(box), box.cut(pillow_pixels(data)))


@settings(max_examples=200)
@given(jpegs_and_boxes())
def test_a_tiled_crop_equals_a_crop_of_the_full_decode(jpegtran, case):
    data, boxes = case
    tiled = TiledPicture(tile(bytearray(data)))
    for box in boxes:
        assert np.array_equal(tiled.crop(box), box.cut(pillow_pixels(data)))


@pytest.mark.parametrize("sampling", [b"\x11", b"\x21", b"\x12", b"\x22"])
def test_every_tiled_span_is_exact_in_every_subsampling(jpegtran, sampling):
    data = encode(picture(35, 35), subsampling={b"\x11": 0, b"\x22": 2}.get(sampling, 1))
    if sampling == b"\x12":  # Pillow cannot write 4:4:0, but 4:2:2's blocks are valid as such.
        data = data.replace(b"\x03\x01\x21", b"\x03\x01\x12")
    tiled, pixels = TiledPicture(tile(bytearray(data))), pillow_pixels(data)
    for start in range(35):
        for length in range(1, 36 - start):
            for box in (Box(start, start, length, length), Box(0, start, 35, length)):
                assert np.array_equal(tiled.crop(box), box.cut(pixels))


def test_the_rows_below_a_crop_are_not_decoded():
    data = bytearray(JPEG)
    assert len(jpeg.decode_top(data, jpeg.parse_header(data), 20)) == 22
    assert data == JPEG


@pytest.mark.parametrize("kind", ODD_FILES)
def test_an_odd_file_gives_pillows_pixels_quietly(jpegtran, kind, recwarn, capfd):
    expected, data = pillow_pixels(ODD_FILES[kind]), bytearray(ODD_FILES[kind])
    recwarn.clear()
    top = Box(0, 0, len(expected) // 2 + 1, expected.shape[1])
    for source in (open_picture(data), records.open_record(bytearray(records.make_record(data)))):
        assert np.array_equal(whole(source), expected)
        assert np.array_equal(source.crop(top), top.cut(expected))
    assert not recwarn.list
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_an_error(kind):
    with pytest.raises(InputError):
        whole(open_picture(bytearray(BAD_FILES[kind])))


def test_a_truncated_file_is_an_error_even_if_the_crop_is_above_the_cut():
    with pytest.raises(InputError, match="truncated"):
        open_picture(bytearray(JPEG[:-500])).crop(Box(0, 0, 8, 8))


def test_38_megapixels_decode():
    data = bytearray(encode(Image.new("L", (7056, 5400), 128)))
    assert (open_picture(data).crop(Box(5000, 7000, 400, 56)) == 128).all()


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_an_image_over_the_limit_is_refused_before_decoding(mode):
    data = encode(PHOTO.convert(mode)).replace(struct.pack(">HH", 144, 160), b"\x32\x00" * 2)
    with pytest.raises(InputError, match="limit of 150 megapixels"):
        open_picture(bytearray(data))


@settings(max_examples=300)
@given(st.integers(0, 700), st.binary(max_size=4), st.integers(0, 4))
def test_a_damaged_header_gives_pixels_or_an_input_error(at, inserted, removed):
    try:
        source = open_picture(bytearray(JPEG[:at] + inserted + JPEG[at + removed :]))
        assert source.crop(Box(0, 0, 1, 1)).shape == (1, 1, 3)
    except InputError as error:
        assert str(error)
