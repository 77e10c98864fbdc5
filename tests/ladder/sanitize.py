"""Every stage at ragged sizes, as a script that is quick enough to run under NVIDIA's checker:

compute-sanitizer --tool memcheck python tests/ladder/sanitize.py
compute-sanitizer --tool racecheck python tests/ladder/sanitize.py
"""

from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np

import faltung
from faltung import ladder

# Stages, the shapes of x, the shape of the weights, and keywords.
CASES = [
    (ladder.stages(1), [2047, 2050, 4402], 2047, {}),
    (ladder.stages(1)[:-2], [6, 7, 8, 9, 803], 6, {"threads": 33}),
    (ladder.stages(1, pool=True), [256, 1301], 5, {"pool": 256}),
    (ladder.stages(1, pool=True)[:-2], [7, 311], 6, {"pool": 7, "threads": 50}),
    (ladder.stages(1, pool=True)[:-2], [2999], 41, {"pool": 1000, "threads": 96}),
    (ladder.stages(2), [(1, 1), (67, 35)], (3, 3), {}),
    (ladder.stages(2)[:-2], [(5, 67)], (32, 5), {}),
    (ladder.stages(3), [(1, 1, 1), (9, 6, 35)], (5, 5, 5), {"normalize": True}),
    (ladder.stages(3)[:-2], [(9, 3, 11)], (2, 8, 1), {}),
]


def check(stage, shape, taps, keywords):
    rng = np.random.default_rng(0)
    x, weights = rng.random(shape, np.float32), rng.random(taps, np.float32)
    expected = faltung.correlate(
        x.astype(np.float64),
        weights,
        mode="valid" if stage.startswith("1d") else "same",
        scale=1 / weights.size if keywords.get("normalize") else 1,
        pool=keywords.get("pool"),
    )
    np.testing.assert_allclose(ladder.run(stage, x, weights, **keywords), expected, rtol=2e-5, err_msg=stage)


if __name__ == "__main__":
    # An access just outside an array would still be inside the memory pool's block, and go unseen.
    cupy.cuda.set_allocator(None)
    runs = [(stage, shape, *rest) for stages, shapes, *rest in CASES for shape in shapes for stage in stages]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: check(*run), runs))
    print(f"{len(runs)} runs of {len({run[0] for run in runs})} stages are right.")
