import numpy as np
from native.clauses import Expected
from streams import live


def test_each_width_gives_right_answers(each_width, rng):
    weights, x = live.quantised(3000, rng).astype(np.float32), rng.standard_normal(5000, np.float32)
    x[[100, 4900]] = 1e20, np.nan
    stream = live.prepared(weights, x[:100])
    actual = np.concatenate([stream(block) for block in live.cut(np.pad(x, (0, 2999)), [100])])
    Expected(x, weights[::-1], "full").assert_fade_exception(actual, is_full=True)
