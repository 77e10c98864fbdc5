"""What a peer's `offers` yields."""

from typing import NamedTuple

from faltung._bench.case import Call


class Offer(NamedTuple):
    """One way for a library to compute a case."""

    function: str
    call: Call
    boundary: str | None = None  # the rule it follows, if not the case's
    convert: Call | None = None  # an input into the library's own array, outside the timing
    compiles: bool = False  # so its first call is made early, in a thread
