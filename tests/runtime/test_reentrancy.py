"""Calls from a signal handler that interrupts another call on the same object."""

import itertools
import signal
import sys
from functools import partial

import numpy as np
import pytest

import lite
from support.harness.boards import make_running_total_model
from support.models.onnx_models import (
    assert_identical,
    load_onnx,
    make_random_array,
    make_small_cnn,
)

ONES = np.ones(4, np.float32)


@lite.operator("tests.RaiseSignal")
class RaiseSignal(lite.Operator):
    """Returns its input. The handler of SIGUSR1 runs before `raise_signal` returns."""

    def infer_meta(self, ctx):
        ctx.output(0).share_meta(ctx.input(0))

    def compute(self, x):
        signal.raise_signal(signal.SIGUSR1)
        return x


@pytest.fixture
def set_handler():
    """Sets the function that the next SIGUSR1 calls."""
    actions = []
    previous = signal.signal(signal.SIGUSR1, lambda *_: actions and actions.pop()())
    yield actions.append
    signal.signal(signal.SIGUSR1, previous)


@pytest.fixture
def predictor(target, set_handler):
    return lite.load(make_running_total_model(RaiseSignal()), target)


def run_zero_copy(predictor, x):
    predictor.input_tensor(0).mutable_data()[...] = x
    output = predictor.output_tensor(0)
    predictor.zero_copy_run()
    return [output.data]


def call_executable(predictor, x):
    output = np.empty_like(x)
    predictor.executable.call([output], [x])
    return [output]


@pytest.mark.parametrize("run", [lite.Predictor.run, run_zero_copy])
def test_close_in_handler_takes_effect_after_the_run(predictor, set_handler, run):
    run(predictor, ONES)
    set_handler(predictor.close)
    assert_identical(run(predictor, ONES), [2 * ONES])
    with pytest.raises(lite.StateError, match="closed"):
        run(predictor, ONES)


def test_close_in_handler_takes_effect_when_the_handler_exits(predictor, set_handler):
    set_handler(lambda: (predictor.close(), sys.exit()))
    with pytest.raises(SystemExit):
        predictor.run(ONES)
    with pytest.raises(lite.StateError, match="closed"):
        predictor.run(ONES)


@pytest.mark.parametrize("run", [lite.Predictor.run, run_zero_copy, call_executable])
def test_reset_state_in_handler_takes_effect_after_the_run(predictor, set_handler, run):
    run(predictor, ONES)
    set_handler(predictor.reset_state)
    assert [run(predictor, ONES)[0][0] for _ in range(2)] == [2, 1]


@pytest.mark.parametrize(
    ("outer", "inner"),
    [*itertools.product([lite.Predictor.run, run_zero_copy], repeat=2), [call_executable] * 2],
)
def test_run_in_handler_raises_and_leaves_the_outer_run_intact(
    predictor, set_handler, outer, inner
):
    def handle_signal():
        with pytest.raises(lite.StateError) as caught:
            inner(predictor, ONES)
        errors.append(caught.value)

    errors = []
    set_handler(handle_signal)
    assert [outer(predictor, ONES)[0][0] for _ in range(2)] == [1, 2]
    assert "re-entrant call" in str(errors[0])


def test_clone_runs_in_handler(predictor, set_handler):
    results = []
    set_handler(lambda: results.extend(predictor.clone().run(5 * ONES)))
    results.extend(predictor.run(ONES))
    assert_identical(results, [5 * ONES, ONES])


def interrupt_at_line(line_index, handler, function):
    """Call `handler` before that executed line of `function`. Returns whether it was reached."""
    counter = itertools.count()

    def trace(frame, event, argument):
        if event == "line" and next(counter) == line_index:
            handler()
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(previous)
    return next(counter) > line_index


@pytest.mark.parametrize("shape", [(1, 3, 4, 4), (1, 3, 32, 32)], ids=["copied", "in place"])
def test_close_is_safe_at_every_line_of_run_and_close(shape):
    original, x = load_onnx(make_small_cnn(shape), threads=2), make_random_array(shape)
    expected = original.run(x)

    def run_and_close(predictor):
        try:
            results = predictor.run(x)
        except lite.StateError as error:
            assert "closed" in str(error)
        else:
            assert results[0].tobytes() == expected[0].tobytes()
        predictor.close()

    for line_index in itertools.count():
        clone = original.clone()
        clone.run(x)
        if not interrupt_at_line(line_index, clone.close, partial(run_and_close, clone)):
            break
    assert line_index > 20
