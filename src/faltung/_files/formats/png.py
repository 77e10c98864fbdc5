"""What is PNG's own: its chunks and their checksums, transparency without a channel, and 16-bit colour."""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from faltung._files import limits
from faltung._files.contents import Wanted
from faltung._files.formats.reading import library

_SIGNATURE_BYTES = 8
_HEADER_END = 33
_CHANNELS_BY_COLOUR_TYPE = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_INCH = 0.0254
# Deflate shrinks by 1032 at most, so this much unpacks to 64 MiB.
_READ_BYTES = 1 << 16
_TEXT = (b"tEXt", b"zTXt", b"iTXt")
_HIGH_RANGE = (b"cICP", b"mDCV", b"cLLI")
_COPIED = (b"gAMA", b"cHRM", b"sRGB", *_HIGH_RANGE, *_TEXT)
# These are read or written anew, or tell only of the source's samples and palette.
_SPENT = (b"IHDR", b"PLTE", b"IDAT", b"tRNS", b"iCCP", b"eXIf", b"pHYs", b"sBIT", b"hIST", b"sPLT", b"tIME")
# Text that may hold a preview. ImageMagick keeps EXIF and Photoshop's data as raw profiles.
_UNSAFE_TEXT = {b"XML:com.adobe.xmp": "XMP", b"Raw profile": "raw profiles"}
KEPT = ("text", "colour space", "pixel aspect")


def decoded(path: Path, image: Any) -> tuple[NDArray[Any], dict[str, Any], list[str]]:
    """The pixels, details, and the names of what else there is."""
    if image.n_frames > 1:
        raise ValueError("it is an animation; it takes a single picture")
    data = path.read_bytes()
    chunks = list(_chunks(data))
    width, height, bits, colour_type = struct.unpack_from(">IIBB", dict(chunks)[b"IHDR"])
    row_bytes = 1 + -(-width * bits * _CHANNELS_BY_COLOUR_TYPE[colour_type] // 8)
    limits.check_present(height * row_bytes, _unpacked_size(chunks))
    if bits == 16 and colour_type:  # Pillow would read these with 8 bits
        pixels = library("imagecodecs", "16-bit colour PNG").png_decode(data)
    else:
        pixels = _pixels(image, bits, dict(chunks).get(b"tRNS"))
    named = [(_name(kind, body), kind, body) for kind, body in chunks if kind not in _SPENT]
    details = {"png": [(kind, body) for name, kind, body in named if name is None or name in KEPT]}
    if "srgb" not in image.info:  # which overrides them
        details |= {name: image.info.get(name) for name in ("gamma", "chromaticity")}
    if len(set(image.info.get("aspect", ()))) > 1:
        details["aspect"] = image.info["aspect"]
    return pixels, details, [name for name, *_ in named if name]


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Pillow checks no sum from the pixels on."""
    at = _SIGNATURE_BYTES
    while True:
        length, kind = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        limits.check_present(end := at + length + 12, len(data))
        body = data[at + 8 : end - 4]
        if zlib.crc32(body, zlib.crc32(kind)) != int.from_bytes(data[end - 4 : end]):
            raise ValueError(f"it is damaged: its {kind.decode('ascii', 'replace')} chunk has a bad checksum")
        if kind == b"IEND":
            return
        yield kind, body
        at = end


def _unpacked_size(chunks: list[tuple[bytes, bytes]]) -> int:
    """Pillow stops short of zlib's checksum, and takes rows that are not there for black."""
    packed, stream = b"".join(body for kind, body in chunks if kind == b"IDAT"), zlib.decompressobj()
    size = sum(
        len(stream.decompress(packed[at : at + _READ_BYTES])) for at in range(0, len(packed), _READ_BYTES)
    )
    if not stream.eof:
        raise ValueError("it is truncated: its pixels end before their checksum")
    return size


def _pixels(image: Any, bits: int, transparent: bytes | None) -> NDArray[Any]:
    """Sums of palette indices or of single bits would mean nothing, so these become shades."""
    if image.mode == "P":
        return np.asarray(image.convert("RGB" if transparent is None else "RGBA"))
    image.info.pop("transparency", None)
    pixels = np.asarray(image.convert("L") if bits == 1 else image, np.uint16 if bits == 16 else np.uint8)
    if transparent is None or len(image.getbands()) in (2, 4):
        return pixels
    top, pixels = 256**pixels.itemsize - 1, np.atleast_3d(pixels)
    key = (np.frombuffer(transparent, ">u2", pixels.shape[2]) & 2**bits - 1) * (top // (2**bits - 1))
    return np.dstack([pixels, (pixels != key).any(-1) * pixels.dtype.type(top)])


def _name(kind: bytes, body: bytes) -> str | None:
    if kind in _TEXT:
        return next((name for start, name in _UNSAFE_TEXT.items() if body.startswith(start)), "text")
    if kind in _COPIED:
        return "colour space" if kind in _HIGH_RANGE else None
    return "background colour" if kind == b"bKGD" else f"chunk {kind.decode('ascii', 'replace')}"


def encoded(pixels: NDArray[Any], wanted: Wanted, exif: bytes) -> bytes:
    if pixels.ndim == 3 and pixels.itemsize == 2:  # which Pillow cannot write
        bare = library("imagecodecs", "16-bit colour PNG").png_encode(pixels)
    else:
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        bare = file.getvalue()
    chunks = io.BytesIO()
    for kind, body in _metadata(wanted, exif):
        PngImagePlugin.putchunk(chunks, kind, body)
    return b"".join([bare[:_HEADER_END], chunks.getvalue(), bare[_HEADER_END:]])


def _metadata(wanted: Wanted, exif: bytes) -> Iterator[tuple[bytes, bytes]]:
    details = wanted.source.details
    if profile := details.get("icc_profile"):
        yield b"iCCP", b"ICC Profile\0\0" + zlib.compress(profile)
    if exif:
        yield b"eXIf", exif.removeprefix(b"Exif\0\0")
    if dpi := details.get("dpi"):
        per_metre = (min(round(each / _INCH), 2**31 - 1) for each in wanted.resolution(dpi))
        yield b"pHYs", struct.pack(">IIB", *per_metre, 1)
    elif aspect := details.get("aspect"):
        x, y = wanted.resolution(aspect)
        yield b"pHYs", struct.pack(">IIB", *(round(each / max(x, y) * 720_720) for each in (x, y)), 0)
    yield from details.get("png", ())
