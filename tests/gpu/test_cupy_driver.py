"""The CuPy driver on other cards than the first, and calls from new threads and late ones."""

import os
import subprocess
import sys
import textwrap

import pytest


def printed_by(*parts, **environment):
    program = "\n".join(map(textwrap.dedent, parts))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert not done.returncode and not done.stderr, done.stderr
    return done.stdout.strip()


ON_TWO_GPUS = """
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np
    import faltung
    from faltung import ladder
    from gpu import two_gpus

    cupy = two_gpus.install()
    x, weights = np.ones((2048, 1024), np.float32), np.random.default_rng(0).random((31, 31), np.float32)
"""
CALLS = {
    "host arrays": (
        "faltung.correlate(x, weights, device='cuda:1', method='fft', workers=4)",
        "{1} {1} 0",
    ),
    "a new thread": (
        """
        two_gpus.set_device(1)
        x = cupy.asarray(x)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(faltung.correlate, x, weights, method="fft").result()
            pool.submit(ladder.run, "2d-naive", x.T, cupy.asarray(weights)).result()
            assert pool.submit(two_gpus.get_device).result() == 0
        """,
        "{1} {1} 1",
    ),
    "another GPU in use": (
        "two_gpus.set_device(0); faltung.correlate(x, weights, device='cuda:1')",
        "{0, 1} {1} 0",
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_only_the_named_gpu_is_touched_and_the_current_one_stays(name, tmp_path):
    call, expected = CALLS[name]
    report = "print(two_gpus.touched, set(two_gpus.launches), two_gpus.get_device())"
    assert printed_by(ON_TWO_GPUS, call, report, FALTUNG_CACHE_DIR=str(tmp_path)) == expected


def test_a_card_gets_the_latest_code_that_it_runs_or_is_told_what_it_lacks(tmp_path):
    program = """
        from faltung._gpu import cupy_driver

        for major, minor in (7, 0), (8, 6), (9, 1), (12, 0):
            cupy.cuda.runtime.getDeviceProperties().update(major=major, minor=minor)
            try:
                cupy_driver._Driver(0).load("")
                print(cupy.cuda.compiler.compile_using_nvrtc.call_args.args[2])
            except ValueError as error:
                print(str(error).partition("; ")[2])
    """
    assert printed_by(ON_TWO_GPUS, program, FALTUNG_CACHE_DIR=str(tmp_path)).splitlines() == [
        "Faltung takes compute capability 7.5 or later",
        "86",
        "90",
        "it takes a later NVRTC than 12.0",
    ]


def test_a_thread_that_outlives_the_main_one_can_load_kernels():
    program = """
        import threading
        import numpy as np
        import faltung
        import places
        from faltung import ndimage

        gpu, x = places.gpu(), np.arange(5, dtype=np.float32)

        def later():
            threading.main_thread().join()
            print(gpu.run(x, [1, 1], mode="valid"), ndimage.correlate1d(x, [1, 1]))

        threading.Thread(target=later).start()
    """
    assert printed_by(program) == "[1. 3. 5. 7.] [0. 1. 3. 5. 7.]"
