"""From a file's bytes to the pixels of Pillow's `convert("RGB")`, by the fastest exact route."""

import io
import warnings
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image, UnidentifiedImageError

from padchannel.data.decode import jpeg
from padchannel.data.decode.jpeg import Order
from padchannel.errors import InputError

MAX_PIXELS = 150_000_000

# Pillow reads more, but some of its other formats start outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF")


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def cut(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]


class Picture(Protocol):
    """An image whose size is known, and whose pixels are decoded as they are asked for."""

    width: int
    height: int

    def crop(self, box: Box, order: Order = "RGB") -> np.ndarray:
        """The pixels in a box, as height x width x 3."""


def open_picture(data: bytearray) -> Picture:
    """Raises InputError, as `crop` may, with a reason to which the caller adds the file's name."""
    header = jpeg.parse_header(data)
    return _Decoded(data) if header is None else _Jpeg(data, header)


def whole(picture: Picture) -> np.ndarray:
    return picture.crop(Box(0, 0, picture.height, picture.width))


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{width:,} x {height:,} pixels is over the limit of {MAX_PIXELS // 10**6} megapixels"
        )


class _Jpeg:
    def __init__(self, data: bytearray, header: jpeg.Header) -> None:
        check_size(header.width, header.height)
        self.width, self.height = header.width, header.height
        self._data, self._header = data, header

    def crop(self, box: Box, order: Order = "RGB") -> np.ndarray:
        try:
            return box.cut(jpeg.decode_top(self._data, self._header, box.top + box.height, order))
        except ValueError:  # Pillow forgives the flaws that are harmless.
            decoded = _Decoded(self._data)
        if (decoded.width, decoded.height) != (self.width, self.height):
            raise InputError("its header is damaged")
        return decoded.crop(box, order)


class _Decoded:
    def __init__(self, data: bytearray) -> None:
        self._image = _decode_with_pillow(data)
        self.width, self.height = self._image.size

    def crop(self, box: Box, order: Order = "RGB") -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # Pillow's limit on size is below ours.
            part = self._image.crop((box.left, box.top, box.left + box.width, box.top + box.height))
        pixels = np.frombuffer(bytearray(part.tobytes("raw", order)), np.uint8)
        return pixels.reshape(box.height, box.width, 3)


def _decode_with_pillow(data: bytearray) -> Image.Image:
    if not data:
        raise InputError("it is empty")
    try:
        with warnings.catch_warnings(action="ignore"):  # About metadata, which we do not use.
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
            check_size(*image.size)
            if data.startswith(jpeg.START) and jpeg.has_gap(data):
                raise InputError("it is truncated or damaged")
            image.load()
            if image.mode.startswith(("I", "F")):  # Pillow's `convert` would clip these to white
                return _with_eight_bits(image).convert("RGB")
            return image if image.mode == "RGB" else image.convert("RGB")
    except UnidentifiedImageError as error:
        raise InputError("it is not an image, or its header is damaged") from error
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins raise all kinds on damaged files.
        raise InputError(str(error).rstrip(".")) from error


def _with_eight_bits(image: Image.Image) -> Image.Image:
    samples = np.asarray(image)
    if image.mode == "F" or samples.min() < 0 or samples.max() > 0xFFFF:
        raise InputError("its samples are neither 8-bit nor 16-bit whole numbers")
    return Image.fromarray((samples >> 8).astype(np.uint8))
