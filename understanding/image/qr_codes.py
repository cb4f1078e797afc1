"""Find and decode the QR codes in an image."""

from typing import NamedTuple

import cv2
import numpy as np
import zxingcpp

MAX_PAYLOAD_LENGTH = 500
_FORMATS = zxingcpp.BarcodeFormats(zxingcpp.BarcodeFormat.QRCodeModel2)


class QrCode(NamedTuple):
    """A QR code in an image."""

    payload: str
    """Empty if the code is too blurred or damaged to decode."""
    area_fraction: float


def find_qr_codes(image: np.ndarray) -> list[QrCode]:
    """Return the QR codes in the RGB `image`, in any orientation, light on dark too."""
    grey_image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    barcodes = zxingcpp.read_barcodes(grey_image, _FORMATS, try_rotate=False, return_errors=True)
    codes = []
    for barcode in barcodes:
        position = barcode.position
        points = (position.top_left, position.top_right, position.bottom_right, position.bottom_left)
        area = cv2.contourArea(np.array([(point.x, point.y) for point in points], np.float32))
        printable_text = "".join(filter(str.isprintable, barcode.text)) if barcode.valid else ""
        codes.append(QrCode(printable_text[:MAX_PAYLOAD_LENGTH], area / grey_image.size))
    return codes
