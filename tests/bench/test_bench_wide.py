"""The rows of wide windows, cut down to take no time."""

from dataclasses import replace
from unittest import mock

import pytest

from faltung import ndimage
from faltung._bench import peers, run, table
from faltung._bench.rows import wide


@pytest.fixture
def rows(harness):
    return {row.name: replace(row, shape=(200, 210)) for row in wide.rows(harness) if row.size < 500}


def test_the_rows_are_right_and_race_opencv(harness, rows):
    pytest.importorskip("cv2")
    chosen = [rows[name] for name in ("box-101", "box-101-u8", "max-15", "min-15-u8")]
    results = list(run.results(harness, chosen, peers.chosen(harness, "opencv")))
    assert list(table.faults(results)) == []
    assert all(result.best_peer("OpenCV") and result.met is not None for result in results)


def test_a_window_of_another_size_is_found(harness, rows):
    right = ndimage.maximum_filter
    with mock.patch.object(ndimage, "maximum_filter", lambda x, size: right(x, size - 1)):
        (result,) = run.results(harness, [rows["max-15"]], [])
    assert result.value.startswith("wrong: it is off by")
