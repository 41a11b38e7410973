"""Random graphs compared with ONNX Runtime, with and without the optimization passes."""

import os

import numpy as np
import pytest

import lite
from lite.format import serialize_model
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.onnx import import_proto
from lite_converter.passes import optimize_graph
from support.cases.random_graphs import make_random_graph

SEED_COUNT = int(os.environ.get("EDGELITE_SEEDS", "6"))


def check_random_graph(seed, target):
    model, feeds, expected = make_random_graph(seed)
    for rewrite in (optimize_graph, lambda graph: graph):
        predictor = lite.load(serialize_model(rewrite(import_proto(model, IoOverrides()))), target)
        for result, reference in zip(predictor.run(feeds), expected, strict=True):
            max_abs = max(np.abs(reference).max(), 1)
            np.testing.assert_allclose(result, reference, 1e-4, 1e-4 * max_abs, strict=True)


@pytest.mark.parametrize(("target", "count"), [("numpy", 30 * SEED_COUNT), ("cpu", 3 * SEED_COUNT)])
def test_random_graphs_match_onnx_runtime(target, count):
    for seed in range(count):
        print("seed", seed)
        check_random_graph(seed, target)
