"""What libsndfile does not tell of a WAV or FLAC file: the length that it claims, and what else it holds."""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from faltung._files import limits

# A program that writes to a pipe puts one of these for the length, perhaps rounded down to whole frames.
_LENGTHS_UNKNOWN = (0, 0x7FFF0000, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)
_NO_METADATA = {"fmt", "fact", "data", "ds64", "PEAK", "JUNK", "junk", "PAD", "FLLR"}
_CHUNKS = {
    "bext": "broadcast description",
    "cue": "cue points",
    "adtl": "cue labels",
    "smpl": "loops",
    "id3": "ID3 tags",
    "ID3": "ID3 tags",
}
_BLOCKS = {2: "application data", 5: "cue sheet", 6: "cover picture"}
# WAV's text tags, by the names that FLAC and libsndfile give them.
_TAGS = {
    "INAM": "title",
    "ICOP": "copyright",
    "ISFT": "software",
    "IART": "artist",
    "ICMT": "comment",
    "ICRD": "date",
    "IPRD": "album",
    "ITRK": "tracknumber",
    "IGNR": "genre",
}
_USUAL_SPEAKERS = (0, 0x3, 0x4)  # none named, stereo and mono
_AMBISONIC = bytes.fromhex("2107d311")


@dataclass
class Header:
    metadata: list[str] = field(default_factory=list)
    extent: range | None = None  # the bytes of a WAV's samples, where its length field does not give them
    md5: bytes | None = None  # of a FLAC's samples


def read(path: Path) -> Header:
    """Of a file that libsndfile has opened."""
    header = Header()
    with path.open("rb") as file:
        start = file.read(10)
        if start.startswith(b"ID3"):
            header.metadata.append("ID3 tags")
            file.seek(sum(byte << 7 * place for place, byte in enumerate(start[:5:-1])), os.SEEK_CUR)
        else:
            file.seek(0)
        magic = file.read(4)
        if magic == b"fLaC":
            _read_flac(file, header)
        elif magic in (b"RIFF", b"RIFX", b"RF64"):
            _read_wav(file, ">" if magic == b"RIFX" else "<", path.stat().st_size, header)
    return header


def _read_flac(file: IO[bytes], header: Header) -> None:
    is_last = 0
    while not is_last:
        is_last, kind = divmod(file.read(1)[0], 128)
        body = file.read(int.from_bytes(file.read(3)))
        if kind == 0 and any(body[18:34]):
            header.md5 = body[18:34]
        elif kind == 4:
            header.metadata += (f"tag {name}" for name in _comment_names(body) if name != "encoder")
        elif kind in _BLOCKS:
            header.metadata.append(_BLOCKS[kind])


def _comment_names(body: bytes) -> Iterator[str]:
    at = 8 + int.from_bytes(body[:4], "little")  # past the vendor's name and the count
    while at < len(body):
        start, at = at + 4, at + 4 + int.from_bytes(body[at : at + 4], "little")
        yield body[start:at].partition(b"=")[0].decode(errors="replace").lower()


def _read_wav(file: IO[bytes], order: str, end: int, header: Header) -> None:
    frame_bytes, long_length, at = 1, None, file.tell() + 8
    while chunk := _chunk_at(file, at, order):
        name, length = chunk
        start, body = at + 8, file.read(min(length, 40))
        if name == "fmt":
            frame_bytes = max(struct.unpack_from(order + "H", body, 12)[0], 1)
            header.metadata += _layout(body, order)
        elif name == "ds64":
            long_length = int.from_bytes(body[8:16], "little")
        elif name == "data":
            claimed = length if long_length is None else long_length
            length = _true_length(file, start, claimed, end - start, frame_bytes, order)
            header.extent = None if length == claimed else range(start, start + length)
        elif name == "LIST" and body.startswith(b"INFO"):
            header.metadata += _tag_names(file, start + 4, start + length, order)
        elif name not in _NO_METADATA:
            name = body[:4].decode(errors="replace") if name == "LIST" else name
            header.metadata.append(_CHUNKS.get(name, f"{name} chunk"))
        at = start + length + length % 2
    if at < end:
        header.metadata.append(f"{end - at:,} bytes beyond the length in its header")


def _true_length(
    file: IO[bytes], start: int, claimed: int, present: int, frame_bytes: int, order: str
) -> int:
    """libsndfile would read a truncated WAV as a shorter one, and stop early in a piped one."""
    following = _chunk_at(file, start + claimed + claimed % 2, order)
    if following and claimed + 8 + following[1] <= present:
        return claimed
    if any(0 <= unknown - claimed < frame_bytes for unknown in _LENGTHS_UNKNOWN):
        return present
    limits.check_present(claimed, present)
    return present - (present - claimed) % 2**32  # beyond 4 GiB, some programs let the field wrap round


def _chunk_at(file: IO[bytes], at: int, order: str) -> tuple[str, int] | None:
    """The name and length of the chunk, if one starts there."""
    file.seek(at)
    head = file.read(8)
    if len(head) < 8 or not all(32 <= byte < 127 for byte in head[:4]):
        return None
    return head[:4].decode().strip(), struct.unpack(order + "I", head[4:])[0]


def _tag_names(file: IO[bytes], at: int, end: int, order: str) -> Iterator[str]:
    while at < end and (chunk := _chunk_at(file, at, order)):
        name, length = chunk
        if file.read(min(length, 1)).strip(b"\0"):
            yield f"tag {_TAGS.get(name, name)}"
        at += 8 + length + length % 2


def _layout(fmt: bytes, order: str) -> Iterator[str]:
    if len(fmt) == 40 and struct.unpack_from(order + "H", fmt)[0] == 0xFFFE:
        if (speakers := struct.unpack_from(order + "I", fmt, 20)[0]) not in _USUAL_SPEAKERS:
            yield f"speaker layout {speakers:#x}"
        if fmt[28:32] == _AMBISONIC:
            yield "ambisonic format"
