"""Printing a model's outputs."""

import numpy as np
import pytest

from lite import TensorSpec
from lite.inputs.labels import LABELS_KEY
from lite_tools.results import print_results

BOXES = [[[0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 1, 1], [0, 0, 0, 0]]]
CLASSES, SCORES = [[1, 7, 0]], [[0.9, 0.5, 0]]


@pytest.fixture
def format_results(capsys):
    def capture_lines(*results, labels=()):
        arrays = [np.array(result, np.float32) for result in results]
        metadata = {LABELS_KEY: "\n".join(labels)} if labels else {}
        print_results([TensorSpec("y", x.dtype, x.shape) for x in arrays], arrays, metadata)
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return capture_lines


@pytest.mark.parametrize("results", [(BOXES, CLASSES, SCORES, [2]), (SCORES, BOXES, [2], CLASSES)])
def test_print_results_lists_valid_ssd_rows(format_results, results):
    assert format_results(*results, labels=["cat", "dog\x1b[2J"]) == [
        "detections: 2",
        "class score top left bottom right",
        "[1] 0.9000 0.100 0.200 0.300 0.400 dog\\x1b[2J",
        "[7] 0.5000 0.500 0.500 1.000 1.000",
    ]


def test_print_results_handles_zero_detections(format_results):
    assert format_results(BOXES, CLASSES, SCORES, [0]) == ["detections: 0"]


@pytest.mark.parametrize("others", [(), (CLASSES, [np.nan])])
def test_print_results_does_not_rank_box_scores(format_results, others):
    assert format_results(SCORES, BOXES, *others)[1:4:2] == [
        "0.9 0.5 0",
        "0.1 0.2 0.3 0.4 0.5 0.5 1 1 ... (from 0 to 1)",
    ]


@pytest.mark.parametrize("shape", [(2,), (1, 2), (1, 2, 1, 1)])
def test_print_results_ranks_labeled_classes(format_results, shape):
    lines = format_results(np.reshape([0.25, 0.75], shape), labels=["cat", "dog\x1b[2J"])
    assert lines[1:] == ["[1] 0.7500 dog\\x1b[2J", "[0] 0.2500 cat"]
