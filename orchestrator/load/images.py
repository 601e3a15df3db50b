"""Images for requests. No two are alike, since engines cache what they have computed for an image."""

import base64
import io

import numpy as np
from PIL import Image

BLOB_PIXELS = 16  # smooth blobs give a JPEG the size of a photograph's, where noise gives five times that
MARK_BLOCKS, MARK_BLOCK_PIXELS = 2, 8  # along each side of a corner


def synthetic_image(width: int, height: int, random: np.random.Generator) -> str:
    blobs = _noise(width // BLOB_PIXELS + 2, height // BLOB_PIXELS + 2, random)
    return _data_url(blobs.resize((width, height), Image.Resampling.BILINEAR), "JPEG")


def marked_image(content: bytes, random: np.random.Generator) -> str:
    """The user's own, with random colours in one corner. Those are large enough to outlast JPEG."""
    with Image.open(io.BytesIO(content)) as original:
        image, is_jpeg = original.convert("RGB"), original.format in ("JPEG", "MPO")
    side = MARK_BLOCKS * MARK_BLOCK_PIXELS
    image.paste(_noise(MARK_BLOCKS, MARK_BLOCKS, random).resize((side, side), Image.Resampling.NEAREST))
    return _data_url(image, "JPEG" if is_jpeg else "PNG")


def _noise(width: int, height: int, random: np.random.Generator) -> Image.Image:
    return Image.fromarray(random.integers(0, 256, (height, width, 3), np.uint8))


def _data_url(image: Image.Image, file_format: str) -> str:
    file = io.BytesIO()
    image.save(file, file_format, quality=90, compress_level=1)
    return f"data:image/{file_format.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"
