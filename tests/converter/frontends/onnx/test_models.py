"""Real models with dynamic dimensions and control flow, compared with ONNX Runtime."""

import huggingface_hub
import numpy as np
import onnxruntime
import pytest

import lite
from lite_converter import convert
from support.harness.requirements import require_condition, require_corpus, require_long_suite
from support.models.onnx_models import assert_close, make_random_array


def load_with_oracle(path, target, source):
    """Return the predictor of `path` on `target`, and ONNX Runtime's session of `source`.

    Assert that their input and output names match, and that all nodes run on `target`.
    """
    predictor, oracle = lite.load(path, target), onnxruntime.InferenceSession(source)
    assert [x.name for x in predictor.inputs] == [x.name for x in oracle.get_inputs()]
    assert [x.name for x in predictor.outputs] == [x.name for x in oracle.get_outputs()]
    assert {node.target for node in predictor.placement} == {target}
    return predictor, oracle


def download_model(repository, path):
    """Return the local copy of the file `path` in the Hugging Face `repository`."""
    try:
        return huggingface_hub.hf_hub_download(repository, path)
    except OSError as error:
        return require_condition(False, f"{repository} from Hugging Face ({type(error).__name__})")


def synthesize_speech(sample_count, sample_rate):
    """Return bursts of a frequency-modulated harmonic tone in noise, detected as speech."""
    time = np.arange(sample_count) / sample_rate
    phase = 2 * np.pi * (130 * time + 6 * np.sin(9 * time))
    tone = sum(np.sin(k * phase) / (1 + abs(k - 5)) for k in range(1, 25))
    return (
        0.1 * tone * np.maximum(np.sin(4 * time), 0) + 0.003 * make_random_array(sample_count)
    ).astype("f4")


def test_silero_matches_onnx_runtime_on_stream(converted, target):
    name = "onnx/silero_vad.onnx"
    predictor, oracle = load_with_oracle(converted(name), target, require_corpus(name))
    for sample_rate, step, overlap in ((16000, 512, 64), (8000, 256, 32)):
        audio, probabilities = synthesize_speech(200 * step + overlap, sample_rate), []
        state = expected_state = np.zeros((2, 1, 128), np.float32)
        for start in range(0, 200 * step, step):
            feeds = {
                "input": audio[None, start : start + step + overlap],
                "sr": np.array(sample_rate),
            }
            result, state = predictor.run({**feeds, "state": state})
            expected, expected_state = oracle.run(None, {**feeds, "state": expected_state})
            np.testing.assert_allclose(result, expected, atol=1e-4, strict=True)
            probabilities.append(expected.item())
        assert np.ptp(probabilities) > 0.3
        assert_close([state], [expected_state])


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("onnx/ppocr_cls.onnx", [(1, 3, 48, 192), (3, 3, 48, 100)]),
        ("onnx/ppocrv4_det.onnx", [(1, 3, 96, 160), (2, 3, 64, 32)]),
    ],
)
def test_ocr_model_accepts_multiple_shapes(converted, target, name, shapes):
    predictor, oracle = load_with_oracle(converted(name), target, require_corpus(name))
    for shape in shapes:
        x = np.where(make_random_array(shape[2:]) > 0.8, -1, np.ones(shape, np.float32))
        np.testing.assert_allclose(predictor.run(x)[0], oracle.run(None, {"x": x})[0], atol=1e-4)


@pytest.mark.parametrize(("name", "min_cosine"), [("model", 1 - 1e-6), ("model_quantized", 0.99)])
def test_minilm_accepts_multiple_lengths(tmp_path, target, name, min_cosine):
    source = download_model("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
    convert(source, tmp_path / "model.lite")
    predictor, oracle = load_with_oracle(tmp_path / "model.lite", target, source)
    for shape in ((1, 1), (1, 7), (2, 33), (1, 128)):
        ids = np.random.default_rng(0).integers(1000, 20000, shape)
        mask = (np.arange(shape[1]) <= shape[1] // np.arange(1, shape[0] + 1)[:, None]).astype("i8")
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        actual, expected = predictor.run(feeds)[0], oracle.run(None, feeds)[0]
        token_norms = np.linalg.norm(actual, axis=-1), np.linalg.norm(expected, axis=-1)
        assert ((actual * expected).sum(-1) / token_norms[0] / token_norms[1]).mean() > min_cosine
        # Dynamic quantization changes individual tokens, also between ONNX Runtime releases.
        norms = token_norms if name == "model" else [np.linalg.norm(norm) for norm in token_norms]
        np.testing.assert_allclose(*norms, rtol=max(5 * (1 - min_cosine), 1e-4))


def test_piper_synthesizes_durations_from_data(tmp_path):
    require_long_suite()
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    source = download_model("rhasspy/piper-voices", voice)
    convert(source, tmp_path / "model.lite")
    predictor, oracle = load_with_oracle(tmp_path / "model.lite", "cpu", source)
    for shape, lengths, length_scale in (((1, 21), [21], 1.0), ((2, 9), [9, 3], 1.5)):
        feeds = {
            "input": np.random.default_rng(0).integers(14, 60, shape),
            "input_lengths": np.array(lengths),
            # Without noise, both runtimes are deterministic.
            "scales": np.float32([0, length_scale, 0]),
        }
        assert_close(predictor.run(feeds), oracle.run(None, feeds), 1e-3)
    feeds["scales"] = np.float32([0.667, 1, 0])
    first, second = predictor.run(feeds)[0], predictor.run(feeds)[0]
    assert first.shape == second.shape
    assert np.abs(first - second).max() > 1e-3
