"""Runs every kernel once, on clean and on spoiled data, for NVIDIA's compute-sanitizer to watch:

    PYTHONPATH=src:tests compute-sanitizer --tool memcheck python tests/gpu/sanitize.py

`PART/PARTS` as an argument runs only that share of the cases, so that several processes can divide them.
"""

import sys

import cupy
import numpy as np
import places
from gpu.cases import CASES
from gpu.watch import only

if __name__ == "__main__":
    # Without the pool every buffer is an allocation of its own, whose ends the sanitizer knows.
    cupy.cuda.set_allocator(None)
    part, parts = map(int, (sys.argv[1] if len(sys.argv) > 1 else "0/1").split("/"))
    names = list(CASES)[part::parts]
    for name in names:
        case, rng = CASES[name], np.random.default_rng(0)
        with only(case.method, case.side_bits):
            places.gpu().run(*case.arrays(rng), **case.forced)
            if case.dtype.startswith("float"):
                places.gpu().run(*case.spoiled_arrays(rng), **case.forced)
    print(f"ran {len(names)} cases")
