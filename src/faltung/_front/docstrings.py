"""What several public docstrings say alike, and the decorator that fills it in."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

NDIMAGE = """
Parameters
----------
input : array_like
    A NumPy, CuPy, PyTorch, JAX or Dask array, of any rank.
weights : array_like
    With one dimension for each filtered axis, in the order that `input` has them.
sigma : float or sequence of float
    The Gaussian's standard deviation, in samples. Zero leaves an axis as it is.
order : int or sequence of int, optional
    Which derivative of the Gaussian to take; 0 blurs.
size : int or sequence of int
    The samples that each mean takes along an axis.
axis : int, optional
    The axis to work along; by default the last.
output : array or dtype, optional
    The array to fill, which may be `input`, or the dtype of a new one. By default that of `input`.
mode : {"reflect", "constant", "nearest", "mirror", "wrap"}, optional
    How `input` is extended; SciPy's "grid-" spellings work too. The N-D filters other than `correlate` and
    `convolve` also take one for each axis.
cval : scalar, optional
    What lies outside `input` in mode "constant".
origin : int or sequence of int, optional
    Shifts the filter by this many samples from its centre.
truncate : float, optional
    The Gaussian is cut off at this many standard deviations.
radius : int or sequence of int, optional
    The Gaussian is cut off at this many samples, whatever `truncate` is.
axes : int or sequence of int, optional
    The axes to filter; by default all. A sequence of modes, sizes or the like has a value for each.
**kwargs
    `truncate` and `radius`, as in `gaussian_filter`.

Returns
-------
result : array
    Of the shape, library and device of `input`. An integer result truncates and wraps.

Notes
-----
Unlike in SciPy, float32 is summed in float32, float16 is taken, and masked samples count as NaN.
"""

SIGNAL = """
Parameters
----------
in1, in2 : array_like
    NumPy, CuPy, PyTorch, JAX or Dask arrays, of the same rank.
mode : {"full", "valid", "same"}, optional
    Every overlap of the two; only the complete overlaps; or the centre of "full", with the shape of `in1`.
method : {"auto", "direct", "fft"}, optional
    "direct" rules out an FFT. The other two both take the fastest method.
boundary : {"fill", "wrap", "symm"}, optional
    Outside `in1` lies `fillvalue`, its other side, or its reflection.
fillvalue : scalar, optional
    The value for boundary "fill".
axes : int or sequence of int, optional
    The axes to convolve; by default all. The others broadcast.

Returns
-------
result : array
    In the inputs' library and on their device, with the dtype that SciPy gives.

Notes
-----
The smaller input serves as the weights. Unlike in SciPy, a weight of zero ignores a NaN, a NaN weight counts
even where it lies on padding, masked samples count as NaN, and long double is refused.
"""


def completed_from(shared: str | None) -> Callable[[Function], Function]:
    """Gives a docstring the parameters and the returns that it lacks, and adds the notes of `shared`.

    The function itself is returned, since a wrapper would slow small calls and show in torch.compile.
    """

    def complete(function: Function) -> Function:
        if shared and function.__doc__:  # python -OO drops docstrings
            (_, common), (summary, own) = _sections(shared), _sections(function.__doc__)
            entries = _entries(common["Parameters"]) | _entries(own.get("Parameters", ""))
            names = inspect.signature(function).parameters
            sections = {
                "Parameters": "\n".join(dict.fromkeys(entries[name] for name in names)),
                "Returns": own.get("Returns", common["Returns"]),
                "Notes": "\n\n".join(each["Notes"] for each in (own, common) if "Notes" in each),
                "Examples": own["Examples"],
            }
            texts = (f"{title}\n{'-' * len(title)}\n{body}" for title, body in sections.items())
            function.__doc__ = "\n\n".join([summary, *texts])
        return function

    return complete


def _sections(docstring: str) -> tuple[str, dict[str, str]]:
    summary, *rest = (part.strip() for part in re.split(r"(?m)^(\w+)\n-+$", inspect.cleandoc(docstring)))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def _entries(parameters: str) -> dict[str, str]:
    """By name. One entry may describe several parameters."""
    entries = re.split(r"\n(?=\S)", parameters)
    return {name: entry for entry in entries for name in re.findall(r"\w+", re.split("[:\n]", entry)[0])}
