"""`patch` and `unpatch`, which keep track of who wants the patch in place."""

import os
import threading
from contextlib import AbstractContextManager

# Held across `fork`, so that a child never inherits half a patch.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Hold(AbstractContextManager[None]):
    """One call of `patch`. The patch lasts while any holds it, as threads' blocks can end in any order."""

    def __enter__(self) -> None:
        from faltung._patch import bindings

        with _lock:
            if not _holds:
                bindings.replace()
            _holds.add(self)

    def __exit__(self, *exception: object) -> None:
        with _lock:
            if _holds == {self}:
                unpatch()
            _holds.discard(self)

    def __repr__(self) -> str:
        return "<faltung.patch>"


_holds: set[_Hold] = set()


def patch() -> AbstractContextManager[None]:
    """Put the drop-ins in place of the functions of `scipy.signal` and `scipy.ndimage`, in every thread.

    Modules that have imported those functions already get the drop-ins too, so scikit-image and other
    libraries speed up unchanged.

    Returns
    -------
    context : context manager
        The patch is in place at once. If this is used in a ``with`` statement, it is undone at the end of
        the block, unless another block is still open or a plain call has asked for it too.

    Notes
    -----
    Results have SciPy's memory order and kind of array, so a mask is ignored. A call that Faltung does not
    take, such as one on long doubles, goes to SciPy. The values are those of `faltung.signal` and
    `faltung.ndimage`, whose notes say how they differ.

    Only the global names of modules change. A function that was put in a default argument, a class or a
    `functools.partial` before the patch stays SciPy's, as do the calls that SciPy's functions make of each
    other. A forked process inherits the patch, and a spawned one does not.

    Examples
    --------
    >>> import scipy.signal
    >>> with faltung.patch():
    ...     scipy.signal.fftconvolve([1, np.nan, 0, 0, 4], [1, 10])
    array([ 1., nan, nan,  0.,  4., 40.])
    """
    hold = _Hold()
    hold.__enter__()
    return hold


def unpatch() -> None:
    """Put SciPy's own functions back, however often `patch` was called. Without a patch it does nothing.

    Modules that were imported under the patch get them too. Any other reference that was taken under the
    patch calls SciPy from now on.

    Returns
    -------
    None
        The change is to the whole process.

    Examples
    --------
    >>> import scipy.signal
    >>> _ = faltung.patch()
    >>> faltung.unpatch()
    >>> scipy.signal.fftconvolve([1, np.nan, 0, 0, 4], [1, 10])
    array([nan, nan, nan, nan, nan, nan])
    """
    with _lock:
        if _holds:
            from faltung._patch import bindings

            bindings.restore()
            _holds.clear()
