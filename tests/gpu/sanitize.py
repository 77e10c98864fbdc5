"""Runs every kernel once, on clean and on spoiled data, for NVIDIA's compute-sanitizer to watch:

    PYTHONPATH=src:tests compute-sanitizer --tool memcheck python tests/gpu/sanitize.py

`PART/PARTS` as an argument runs only that share of the cases, so that several processes can divide them.
"""

import sys
from functools import partial

import cupy
import numpy as np
import places
import weight_gradient_oracle
from gpu.cases import CASES
from gpu.stage_cases import STAGE_CASES
from gpu.watch import watching


def correlate(case, rng):
    with watching():
        places.gpu().run(*case.arrays(rng), **case.forced)
        if case.dtype.startswith("float"):
            places.gpu().run(*case.spoiled_arrays(rng), **case.forced)


def stage(case, rng):
    case.check(places.gpu())


def weight_gradient(x_shape, shape, axes, window, rng):
    x = rng.standard_normal(x_shape, np.float32)
    g = weight_gradient_oracle.gradient_for(rng, x, shape, axes, **window)
    weight_gradient_oracle.check(places.gpu(), x, g, shape, axes, **window)


def pool_gradient(pool, rng):
    shape = np.array([3, 17, 23])
    sums, g = (cupy.asarray(rng.standard_normal(size, np.float32)) for size in (shape * pool, shape))
    weight_gradient_oracle.unpool(sums, g, relu=True).get()


RUNS = [
    *(partial(correlate, case) for case in CASES.values()),
    *(partial(stage, case) for case in STAGE_CASES.values()),
    *(partial(weight_gradient, *case) for case in weight_gradient_oracle.CASES.values()),
    *(partial(pool_gradient, pool) for pool in [(1, 2, 2), (2, 1, 3)]),
]

if __name__ == "__main__":
    # Without the pool every buffer is an allocation of its own, whose ends the sanitizer knows.
    cupy.cuda.set_allocator(None)
    part, parts = map(int, (sys.argv[1] if len(sys.argv) > 1 else "0/1").split("/"))
    for run in RUNS[part::parts]:
        run(np.random.default_rng(0))
    print(f"ran {len(RUNS[part::parts])} cases")
