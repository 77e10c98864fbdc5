"""HDF5's filters, which compress and check a dataset's chunks. A result takes those that lose nothing."""

from typing import Any

from h5py import h5z

_BITSHUFFLE = 32008
_OF_PLUGINS = {"bzip2": 307, "Blosc": 32001, "LZ4": 32004, "Zstandard": 32015, "Blosc2": 32026}
# Any other may round or cut samples to what the source needed, as ZFP and SZ do.
_LOSSLESS = {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_SZIP, h5z.FILTER_LZF}
_LOSSLESS |= {_BITSHUFFLE, *_OF_PLUGINS.values()}
_NAMES = {h5z.FILTER_SCALEOFFSET: "scale-offset filter", h5z.FILTER_NBIT: "N-bit filter"}
# Bitshuffle puts its version and the size of a sample before the settings that it is given.
_ADDED_VALUES = {_BITSHUFFLE: 3}


def check(dataset: Any) -> None:
    for code, _, _, label in _of(dataset):
        if not h5z.filter_avail(code):
            raise ValueError(
                f"it needs filter {code} ({label.decode(errors='replace')}); "
                "HDF5_PLUGIN_PATH names the folder of HDF5's plugins"
            )


def lossless(dataset: Any) -> list[tuple[int, int, tuple[int, ...]]]:
    """Each as `set_filter` takes it."""
    return [
        (code, flags, values[_ADDED_VALUES.get(code, 0) :])
        for code, flags, values, _ in _of(dataset)
        if code in _LOSSLESS
    ]


def others(dataset: Any) -> list[str]:
    """In words for the user."""
    return [_NAMES.get(code, f"filter {code}") for code, *_ in _of(dataset) if code not in _LOSSLESS]


def _of(dataset: Any) -> list[Any]:
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(n) for n in range(properties.get_nfilters())]
