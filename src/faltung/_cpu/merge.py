"""A problem's merge. Each tile does its share in place, while its results are cached."""

from faltung._core.dtypes import ITEMSIZE
from faltung._core.expression import Expression
from faltung._core.problem import Input
from faltung._cpu.builder import WORD, Code
from faltung._cpu.row import Row, evaluate_row
from faltung._cpu.tile import ROWS_AHEAD


def emit_merge_row(code: Code, merge: Expression, inputs: tuple[Input, ...]) -> None:
    """`addresses` has out's address, and then an address for each input: for a number, that of its bits."""
    first, count, step, addresses, row_step = code.arguments(5)
    size, rows, numbers = ITEMSIZE[merge.dtype], {"result": Row(first, step)}, {}
    for index, (name, dtype, kind) in enumerate(inputs, 1):
        address = (addresses + index * WORD).load()
        if kind == "array":
            offset, own_step, ahead = (
                each // size * ITEMSIZE[dtype] for each in (first - addresses.load(), step, row_step)
            )
            rows[name] = Row(address + offset, own_step, ahead * ROWS_AHEAD)
        else:
            numbers[name] = address
    evaluate_row([merge], rows, numbers, [rows["result"]], count)
    code.finish()
