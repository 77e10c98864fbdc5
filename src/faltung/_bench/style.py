"""How figures are written, and the colours of charts."""

from faltung._bench.result import Cell

INK, GREY, OURS = "#1f2933", "#7b8794", "#d6336c"
_UNITS = {"seconds": (("s", 1), ("ms", 1e-3), ("us", 1e-6)), "bytes": (("GB", 1e9), ("MB", 1e6))}


def figure(cell: Cell | None, unit: str = "seconds") -> str:
    if cell is None or isinstance(cell, str):
        return "-" if cell is None else cell.partition(":")[0]
    if unit not in _UNITS:
        return f"{cell:g}"
    symbol, size = next((each for each in _UNITS[unit] if cell >= each[1]), _UNITS[unit][-1])
    return f"{three_digits(cell / size)} {symbol}"


def three_digits(value: float) -> str:
    return f"{value:.{(value < 99.95) + (value < 9.995)}f}"
