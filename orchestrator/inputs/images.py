"""Reads the images that a prompt file names, and estimates the context that images need."""

import base64
import binascii
import io
import re

from orchestrator.errors import UsageError
from orchestrator.inputs.record_files import FileRecord
from orchestrator.text import one_line

MAX_IMAGE_BYTES, MAX_SIDE_PIXELS = 2**26, 8192
# Only the engine's processor can count. Some take a token for 16 x 16 pixels, some thousands for any size.
PIXELS_PER_TOKEN, MOST_TOKENS_OF_A_SMALL_IMAGE = 256, 3400
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
_SIZE = re.compile(r"(\d{1,5})(?:\s*[x*\N{MULTIPLICATION SIGN}]\s*(\d{1,5}))?")


def image_size(written: str | int) -> str:
    """As WIDTHxHEIGHT. One number is a square's side."""
    found = _SIZE.fullmatch(str(written).strip().lower())
    sides = [int(side or found[1]) for side in found.groups()] if found else [0]
    if not all(16 <= side <= MAX_SIDE_PIXELS for side in sides):
        raise UsageError(
            f"workload.image_size: expected 512 or 640x480, with sides from 16 to {MAX_SIDE_PIXELS}, "
            f"not '{written}'"
        )
    return "x".join(map(str, sides))


def most_image_tokens(width: int, height: int) -> int:
    return max(MOST_TOKENS_OF_A_SMALL_IMAGE, width * height // PIXELS_PER_TOKEN)


def sides_of(content: bytes) -> tuple[int, int]:
    from PIL import Image  # most sweeps have no images

    return Image.open(io.BytesIO(content), formats=_FORMATS).size


def read_image(record: FileRecord, source: str) -> bytes:
    """`source` is a data: URL, or a path from the prompt file's folder."""
    from PIL import Image

    if source.lower().startswith(("http://", "https://")):
        raise record.error("an image's download would be timed too; save it, and give its path")
    try:
        content = _content(record, source)
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if max(image.size) > MAX_SIDE_PIXELS:
                raise record.error(f"an image has a side of over {MAX_SIDE_PIXELS} pixels; scale it down")
            image.load()
    except (OSError, ValueError, SyntaxError, binascii.Error, Image.DecompressionBombError) as error:
        reason = one_line(error, 160).partition(" <_io")[0]
        raise record.error(f"cannot read the image {source[:80]!r}: {reason}") from None
    return content


def _content(record: FileRecord, source: str) -> bytes:
    if source.startswith("data:"):
        return base64.b64decode(source.partition(",")[2])
    file = record.path.parent / source.removeprefix("file://")
    if not file.is_file():
        raise record.error(f"there is no image at {file}; a path counts from the prompt file's folder")
    if file.stat().st_size > MAX_IMAGE_BYTES:
        raise record.error(f"the image {source!r} is past the limit of 64 MiB")
    return file.read_bytes()
