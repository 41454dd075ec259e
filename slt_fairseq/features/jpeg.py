"""RGB frames as the store holds them: square JPEGs."""

import io

import numpy as np
from PIL import Image

JPEG_QUALITY = 90


def encode_jpeg(frame: np.ndarray, size: int) -> bytes:
    """Encode an (H, W, 3) frame, resized to (size, size)."""
    image = Image.fromarray(frame).resize((size, size), Image.Resampling.BILINEAR)
    image.save(encoded := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return encoded.getvalue()


def decode_jpeg(encoded: np.ndarray) -> np.ndarray:
    """Decode a uint8 array of JPEG bytes to (size, size, 3) RGB."""
    return np.asarray(Image.open(io.BytesIO(encoded.data), formats=["JPEG"]))
