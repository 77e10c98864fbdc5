"""CHECKSUM and DATASUM, a block at a time. astropy's take an HDU whole, and its header as rewritten."""

import string
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from faltung._files.formats.fits_hdus import Hdu, blocks

# The sums are in ones' complement, which is arithmetic modulo this.
_ALL_ONES = 2**32 - 1
_ZERO = "0" * 16


def check(file: IO[bytes], hdu: Hdu) -> None:
    """A blank value stands for a sum that is not known."""
    checksum, datasum = (str(hdu.header.get(key) or "").strip() for key in ("CHECKSUM", "DATASUM"))
    if not (checksum or datasum):
        return
    of_data = _sum(blocks(file, hdu.data, hdu.end))
    if datasum and not (datasum.isdecimal() and int(datasum) == of_data):
        raise ValueError("its data do not match their checksum, DATASUM")
    if checksum and _sum(blocks(file, hdu.start, hdu.data), of_data) != _ALL_ONES:
        raise ValueError("it does not match its CHECKSUM, so it is damaged or was edited without a new one")


def update(header: Any, data: Iterable[bytes]) -> None:
    """Those of the two that the header has."""
    if "CHECKSUM" not in header and "DATASUM" not in header:
        return
    of_data = _sum(data)
    if "DATASUM" in header:
        header["DATASUM"] = str(of_data), "data unit checksum"
    if "CHECKSUM" in header:
        header["CHECKSUM"] = _ZERO, "HDU checksum"
        header["CHECKSUM"] = _encoded(_ALL_ONES - _sum([header.tostring().encode()], of_data))


def _sum(parts: Iterable[bytes], total: int = 0) -> int:
    total += sum(int(np.frombuffer(part, ">u4").sum(dtype=np.uint64)) for part in parts)
    return total and (total - 1) % _ALL_ONES + 1


def _encoded(value: int) -> str:
    """Letters and digits that add `value` to the sum when they take the place of zeros."""
    columns = []
    for byte in value.to_bytes(4, "big"):
        quarter = ord("0") + byte // 4
        column = []
        for first, second in ((quarter + byte % 4, quarter), (quarter, quarter)):
            while chr(first) in string.punctuation or chr(second) in string.punctuation:
                first, second = first + 1, second - 1
            column += [first, second]
        columns.append(column)
    # The value starts in column 12 of its card, one byte before a word does.
    return np.roll(np.array(columns, np.uint8).T.ravel(), 1).tobytes().decode()
