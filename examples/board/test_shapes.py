"""Run with `pytest examples/board --lite-port /dev/ttyUSB0`.

The latency and memory limits suit an emulator. Lower them to what your board should achieve.
"""

from pictures import LABELS


def test_int8_outputs_equal_desktop_outputs(board, int8_model, image_factory):
    board.assert_same_outputs(int8_model, image_factory("star"))


def test_float_outputs_are_close_to_desktop_outputs(board, float_model):
    board.assert_same_outputs(float_model)


def test_classifier_recognizes_each_shape(board, int8_model, image_factory):
    predictor = board.load(int8_model)
    predicted_labels = [LABELS[predictor.run(image_factory(label))[0].argmax()] for label in LABELS]
    assert predicted_labels == list(LABELS)


def test_classifier_meets_latency_and_memory_limits(board, int8_model):
    predictor = board.load(int8_model)
    board.assert_latency(predictor, milliseconds=5000)
    board.assert_memory(predictor, megabytes=400)
