"""astropy's `Masked` arrays and `NDData`, whose masks are honoured by way of NumPy's masked arrays."""

from typing import Any

import numpy as np
from astropy.utils.masked import Masked


def unwrap(array: Any) -> Any:
    values = np.asarray(array.unmasked if isinstance(array, Masked) else array.data)
    return values if array.mask is None else np.ma.MaskedArray(values, array.mask)


def wrap(result: Any, x: Any) -> Any:
    return Masked(result) if isinstance(x, Masked) else result
