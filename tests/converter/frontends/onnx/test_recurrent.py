"""`LSTM`, `GRU` and `RNN`, compared with ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import lite
from support.models.onnx_models import (
    assert_close,
    assert_identical,
    convert_to_bytes,
    load_onnx,
    make_onnx_model,
    make_onnx_node,
    make_random_array,
)

GATE_COUNTS = {"LSTM": 4, "GRU": 3, "RNN": 1}


def make_recurrent_model(op, units=5, inputs="x w r b _ h c", batch=3, steps=6, **attributes):
    """Return a model of one recurrent `op` with constant weights, and its inputs by name."""
    direction_count = 2 if attributes.get("direction") == "bidirectional" else 1
    row_count, is_lstm = GATE_COUNTS[op] * units, op == "LSTM"
    shapes = {
        "w": (row_count, 7),
        "r": (row_count, units),
        "b": (2 * row_count,),
        "p": (3 * units,),
    }
    names = inputs.split()[: None if is_lstm else 6]
    weights = {
        name: make_random_array((direction_count, *shape), seed) / units**0.5
        for seed, (name, shape) in enumerate(shapes.items())
        if name in names
    }
    feeds = {
        "x": make_random_array((steps, batch, 7), 5),
        "n": np.arange(batch, dtype=np.int32) * 2 % steps + 1,
        "h": make_random_array((direction_count, batch, units), 6),
        "c": make_random_array((direction_count, batch, units), 7),
    }
    feeds = {name: x for name, x in feeds.items() if name in names}
    outputs = ["y", "yh", "yc"][: 2 + is_lstm]
    nodes = [
        make_onnx_node(op, " ".join(names), " ".join(outputs), hidden_size=units, **attributes)
    ]
    return make_onnx_model(nodes, feeds, outputs, weights), feeds


def run_reference(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


CASES = {
    "minimal": {"op": "LSTM", "inputs": "x w r"},
    "wide": {"op": "LSTM", "units": 67, "direction": "bidirectional"},
    "peepholes": {"op": "LSTM", "inputs": "x w r b n h c p", "direction": "bidirectional"},
    "coupled": {"op": "LSTM", "inputs": "x w r b _ h c p", "input_forget": 1},
    "clipped": {"op": "LSTM", "clip": 0.4, "direction": "reverse"},
    "keras": {
        "op": "LSTM",
        "activations": ["HardSigmoid", "Relu", "Tanh"],
        "activation_alpha": [0.2],
        "activation_beta": [0.5],
    },
    "gru": {"op": "GRU", "units": 37, "inputs": "x w r b n h", "direction": "bidirectional"},
    "torch gru": {"op": "GRU", "units": 40, "linear_before_reset": 1, "clip": 0.9},
    "one step": {"op": "GRU", "units": 16, "batch": 1, "steps": 1},
    "rnn": {"op": "RNN", "units": 150, "inputs": "x w r b n h", "direction": "reverse"},
    "mixed activations": {
        "op": "RNN",
        "direction": "bidirectional",
        "activations": ["Relu", "Sigmoid"],
    },
}


@pytest.mark.parametrize("case", CASES)
def test_recurrent_layer_matches_onnx_runtime(case, target):
    model, feeds = make_recurrent_model(**CASES[case])
    assert_close(load_onnx(model, target).run(feeds), run_reference(model, feeds), 1e-5)


def test_lstm_transposes_batch_first_layout():
    model, feeds = make_recurrent_model("LSTM", direction="bidirectional")
    y, *states = run_reference(model, feeds)
    batch_first_feeds = {name: x.transpose(1, 0, 2) for name, x in feeds.items()}
    batch_first_model, _ = make_recurrent_model("LSTM", direction="bidirectional", layout=1)
    predictor = lite.load(convert_to_bytes(batch_first_model, x="3,6,7", h="3,2,5", c="3,2,5"))
    expected = [y.transpose(2, 0, 1, 3), *(x.transpose(1, 0, 2) for x in states)]
    assert_close(predictor.run(batch_first_feeds), expected, 1e-5)


def test_lstm_accepts_any_batch_length_and_thread_count(target):
    options = {"op": "LSTM", "units": 64, "inputs": "x w r b", "direction": "bidirectional"}
    converted = convert_to_bytes(make_recurrent_model(**options)[0], x="?,?,7")
    single_threaded, multithreaded = (
        lite.load(converted, target, threads=count) for count in (1, 3)
    )
    for batch, steps in [(1, 1), (5, 40), (2, 3)]:
        model, feeds = make_recurrent_model(**options, batch=batch, steps=steps)
        assert_close(single_threaded.run(feeds), run_reference(model, feeds), 1e-5)
        assert_identical(multithreaded.run(feeds), single_threaded.run(feeds))


@pytest.mark.parametrize("length", [-1, 7, 2**31 - 1])
def test_gru_rejects_out_of_range_sequence_length(length, target):
    model, feeds = make_recurrent_model("GRU", inputs="x w r b n")
    feeds["n"][1] = length
    with pytest.raises(lite.OutOfRangeError):
        load_onnx(model, target).run(feeds)


@pytest.mark.parametrize(
    "attributes",
    [{"activations": ["Softsign"]}, {"activations": ["HardSigmoid"], "activation_alpha": [0.3]}],
)
def test_rnn_rejects_unsupported_activation(attributes):
    with pytest.raises(lite.UnsupportedError, match="activation"):
        convert_to_bytes(make_recurrent_model("RNN", **attributes)[0])
