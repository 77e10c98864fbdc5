"""A bad argument is named in a ValueError or a TypeError, before anything is written."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import places
import pytest

import faltung

COMPLEX = np.ones((3, 3), np.complex64)

# Changes to a good call with x of (6, 8) and weights of (3, 3), and how each message begins.
VALUE_ERRORS = [
    ({"weights": np.ones(3)}, "axes is None"),
    ({"weights": np.ones((3, 0))}, r"weights has shape \(3, 0\)"),
    ({"weights": [[1, 2], [3]]}, "weights is not an array"),
    ({"weights": np.ones(3), "axes": (0, 1)}, r"weights has shape \(3,\)"),
    ({"weights": np.ones((4, 3)), "axes": 1}, r"weights has shape \(4, 3\)"),
    ({"axes": (0, 2)}, r"axes is \(0, 2\)"),
    ({"axes": (1, -1)}, r"axes is \(1, -1\)"),
    ({"mode": "reflect"}, "mode is 'reflect'"),
    ({"mode": ["same"] * 3}, "mode is"),
    ({"mode": "valid", "weights": np.ones((7, 3))}, "mode is 'valid'"),
    ({"mode": "full", "pad": 1}, "pad is 1 and mode is 'full'"),
    ({"pad": -1}, "pad is -1"),
    ({"pad": (1, 2, 3)}, r"pad is \(1, 2, 3\)"),
    ({"pad": 2**62}, "pad is"),
    ({"boundary": "edge"}, "boundary is 'edge'"),
    ({"boundary": None}, "boundary is None"),
    ({"boundary": {"wrap"}}, "boundary is"),
    ({"cval": 10**400}, "cval is"),
    ({"stride": 0}, "stride is 0"),
    ({"stride": (1, 1, 1)}, r"stride is \(1, 1, 1\)"),
    ({"dilation": -1}, "dilation is -1"),
    ({"dilation": 2**60}, ".*dilation is"),
    ({"nan": "ignore"}, "nan is 'ignore'"),
    ({"nan": "omit", "weights": [[1, 0, -1]]}, "weights has a kernel that sums to 0;"),
    ({"nan": "keep", "weights": [[0.1, 0.2, -0.3]]}, "weights has a kernel that sums to zero, but"),
    ({"nan": "omit", "weights": np.float32([[0.1, 0.2, -0.3]])}, "weights has a kernel that sums to zero"),
    ({"nan": "omit", "weights": [[1, np.nan]]}, "weights has a kernel that sums to nan"),
    ({"nan": "keep", "mode": "causal"}, "mode is 'causal'; nan=\"keep\""),
    ({"nan": "keep", "pad": (2, 0)}, r"pad is \(2, 0\); nan="),
    ({"nan": "keep", "stride": (1, 2)}, r"stride is \(1, 2\); nan="),
    ({"nan": "keep", "up": 2, "stride": 2}, "stride is 2; nan="),
    ({"nan": "keep", "up": 2}, "up is 2; nan="),
    ({"nan": "keep", "pool": 2}, "pool is 2; nan="),
    ({"scale": np.ones((6, 1))}, r"scale has shape \(6, 1\)"),
    ({"bias": np.ones(1)}, r"bias has shape \(1,\)"),
    ({"activation": "tanh"}, "activation is 'tanh'"),
    ({"pool": 0}, "pool is 0"),
    ({"pool_op": "min"}, "pool_op is 'min'"),
    ({"pool": 2}, r"out has shape \(6, 8\)"),
    ({"method": "winograd"}, "method is 'winograd'"),
    ({"method": "separable", "weights": np.eye(3)}, 'method is "separable"'),
    ({"device": "gpu"}, "device is 'gpu'"),
    ({"workers": 0}, "workers is 0"),
]
TYPE_ERRORS = [
    ({"weights": np.full((3, 3), "a")}, "weights has type"),
    ({"weights": np.ones((3, 3), object)}, "weights has type object"),
    ({"weights": None}, "weights has type"),
    ({"weights": COMPLEX}, "out's type is float32"),
    ({"weights": COMPLEX, "activation": "relu"}, 'activation is "relu"'),
    ({"weights": COMPLEX, "pool": 2}, 'pool_op is "max"'),
    ({"weights": COMPLEX, "nan": "omit", "activation": "abs"}, 'nan is "omit"'),
    ({"axes": (0.0, 1.0)}, "axes is 0.0"),
    ({"pad": 1.0}, "pad is 1.0"),
    ({"cval": "0"}, "cval is '0'"),
    ({"cval": [0, 1]}, "cval is"),
    ({"stride": 1.0}, "stride is 1.0"),
    ({"dilation": True}, "dilation is True"),
    ({"pool": 1.5}, "pool is 1.5"),
    ({"scale": None}, "scale has type"),
    ({"bias": "1"}, "bias has type"),
    ({"dtype": "float64"}, "out has type float32 and dtype is float64"),
    ({"dtype": "real"}, "dtype is 'real'"),
    ({"dtype": "datetime64[s]"}, "dtype has type"),
    ({"workers": 2.0}, "workers is 2.0"),
]


@pytest.mark.parametrize(
    ("error", "changes", "message"),
    [pytest.param(ValueError, *row, id=row[1]) for row in VALUE_ERRORS]
    + [pytest.param(TypeError, *row, id=row[1]) for row in TYPE_ERRORS],
)
def test_the_argument_is_named_and_out_is_untouched(place, error, changes, message):
    x, out = (place.put(np.full((6, 8), value, np.float32)) for value in (1, 7))
    good = {"weights": np.arange(9.0).reshape(3, 3)}
    # A good call comes first, so that a bad one cannot pass for it in the cache.
    faltung.correlate(x, **good, out=place.put(np.empty((6, 8), np.float32)))
    with pytest.raises(error, match=f"^{message}.*(takes?|give|numbers)"):
        faltung.correlate(x, **good | changes, out=out)
    assert (place.get(out) == 7).all()


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.ones(5, object), TypeError, "x has type object"),
        ("signal", TypeError, "x has type"),
        (np.ones(5, "timedelta64[s]"), TypeError, "x has type timedelta"),
        ([[1], [2, 3]], ValueError, "x is not an array"),
        (np.ones(0), ValueError, "x is empty"),
    ],
    ids=["objects", "text", "durations", "ragged", "empty"],
)
def test_bad_data(x, error, message):
    with pytest.raises(error, match=message):
        faltung.correlate(x, [1, 2], mode="full")


def test_bad_places_for_the_result():
    x = np.ones(4)
    with pytest.raises(TypeError, match="out is a list"):
        faltung.correlate(x, [1, 2], out=[0.0] * 4)
    with pytest.raises(ValueError, match="out is read-only"):
        faltung.correlate(x, [1, 2], out=np.frombuffer(bytes(32)))
    with pytest.raises(ValueError, match="out is a broadcast view"):
        faltung.correlate(x, [1, 2], out=np.lib.stride_tricks.as_strided(np.ones(1), (4,), (0,)))
    with pytest.raises(TypeError, match='nan="omit" takes a floating result'):
        faltung.correlate(x, [1, 2], nan="omit", out=np.ones(4, int))


def test_a_result_beyond_any_memory_is_refused_before_it_is_planned():
    with pytest.raises(MemoryError):
        faltung.correlate(np.ones(4), [1, 2], pad=2**46)


def test_out_on_another_device(gpu):
    with pytest.raises((TypeError, ValueError), match="out is"):
        faltung.correlate(gpu.put(np.ones(4)), [1, 2], out=np.ones(4))


def test_an_fft_over_four_axes_is_refused(place):
    with pytest.raises(ValueError, match=r'method is "fft".*three'):
        place.run(np.ones((3,) * 4), np.ones((2,) * 4), method="fft")


@pytest.mark.parametrize("factors", [(), ([[1, 2]],), ([1], []), (3,)], ids=str)
def test_bad_factors(factors):
    with pytest.raises(ValueError, match=r"Separable.*it takes"):
        faltung.Separable(*factors)


@pytest.mark.skipif(places.HAS_GPU, reason="needs a machine without a GPU")
def test_a_missing_gpu_says_what_to_install():
    # In a process of its own, where no twin stands in for the GPU.
    call = "import faltung; faltung.correlate([1.0], [1.0], device='cuda')"
    source = Path(faltung.__file__).parent.parent
    ended = subprocess.run([sys.executable, "-c", call], cwd=source, capture_output=True, text=True)
    assert "pip install" in ended.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("function", "keyword", "good", "bad"),
    [
        (faltung.correlate, "stride", (2, 2), (2.0, 2)),
        (faltung.correlate, "dilation", [1, 2], [True, 2]),
        (faltung.correlate, "pool", (2, 2), (2, np.float64(2))),
        (faltung.correlate, "pad", ((1, 2), (0, 1)), ((1, 2), (0, 1.0))),
        (faltung.correlate, "pad", 1, 1.0),
        (faltung.correlate, "axes", (0, 1), (0.0, 1)),
        (faltung.correlate, "workers", 1, True),
        (faltung.correlate, "scale", 2, 2**70),
        (faltung.ndimage.correlate, "origin", (0, -1), (0, -1.0)),
        (faltung.ndimage.correlate, "axes", (0, 1), (0, 1.0)),
        (faltung.signal.fftconvolve, "axes", (0, 1), (0, 1.0)),
    ],
)
def test_a_refusal_does_not_depend_on_earlier_calls(function, keyword, good, bad):
    x, weights = np.ones((6, 6)), np.ones((2, 2))
    expected = function(x, weights, **{keyword: good})
    with pytest.raises((TypeError, ValueError)):
        function(x, weights, **{keyword: bad})
    np.testing.assert_array_equal(function(x, weights, **{keyword: good}), expected)
