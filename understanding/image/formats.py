"""Open an image file of an accepted format and size."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from understanding.errors import ItemError

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "AVIF", "HEIF")
"""The format names, as `PIL.Image.open` takes them."""
MAX_IMAGE_PIXELS = 80_000_000
DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, IndexError, TypeError, struct.error)
"""What Pillow's plugins raise for damaged data."""


@contextmanager
def open_image(path: Path | str) -> Iterator[ImageFile]:
    """Yield the image at `path`, of which only the header has been read.

    Raises ItemError if the file is too large or is no image, or if it cannot be decoded within the block. The message
    is a predicate, which the caller puts after the file's name.
    """
    from PIL import Image
    from pillow_heif import register_heif_opener

    register_heif_opener()
    try:
        with Image.open(path, formats=IMAGE_FORMATS) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise ItemError(f"has over {MAX_IMAGE_PIXELS // 10**6} million pixels") from None
    except DECODING_ERRORS:
        raise ItemError("is not a JPEG, PNG, WebP, GIF, BMP, AVIF or HEIC image, or is damaged") from None
