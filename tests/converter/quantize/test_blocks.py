"""Block quantization: rounding, and language models in `int4` and `dynamic`."""

import numpy as np
import pytest

import lite
from benchmarks import perplexity
from lite.ops.block_dense import BlockDense, BlockGather, dequantize_blocks
from lite.tasks.tokenizer import Tokenizer
from lite_converter import convert
from lite_converter.frontends import import_model
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.quantize.blocks import rounding
from lite_converter.quantize.blocks.allocation import FormatAllocator
from lite_converter.quantize.blocks.evaluation import SequenceEvaluator
from lite_converter.quantize.blocks.rewriting import get_matrix, list_deferred_nodes
from lite_converter.quantize.blocks.rounding import BlockFormat
from support.harness.requirements import require_corpus, require_long_suite
from support.models.checkpoints import LLAMA_CONFIG, make_llama_tensors, save_directory
from support.models.language_models import SMOLLM2, download_checkpoint

TOKEN_IDS = list(range(5, 200, 17))


def dequantize(weights):
    return dequantize_blocks(*(x.data for x in weights.operands), weights.bits)[:, : weights.depth]


def convert_llama(directory, name="model", settings=None, tensors=None, **options):
    """Return the conversion of a random Llama with `settings`, and the path of its file."""
    settings, path = settings or {}, directory / f"{name}.lite"
    tensors = make_llama_tensors(LLAMA_CONFIG | settings) | (tensors or {})
    return convert(save_directory(directory / name, tensors, **settings), path, **options), path


@pytest.mark.parametrize("block_format", [BlockFormat(4), BlockFormat(5, 64), BlockFormat(6)])
def test_rounding_methods_reduce_output_error(block_format, monkeypatch):
    monkeypatch.setattr(rounding, "_MAX_SEGMENT_COLUMNS", 128)
    random = np.random.default_rng(0)
    weights = np.float32(random.normal(size=(40, 200)))
    inputs = random.normal(size=(600, 12)) @ random.normal(size=(12, 200))
    fitted, held_out = np.split(np.float32(inputs + random.normal(size=inputs.shape)), 2)
    results = [
        rounding.round_symmetrically(weights, block_format),
        rounding.round_blocks(weights, block_format),
        rounding.round_blocks(
            weights, block_format, rounding.compute_feedback(fitted, block_format)
        ),
    ]
    nearest, searched, compensated = (
        np.square(held_out @ (dequantize(x) - weights).T).mean() for x in results
    )
    assert searched < 0.9 * nearest and compensated < 0.5 * searched


def test_rounding_handles_zeros_and_rejects_overflow():
    zeros, block_format = np.zeros((2, 32), np.float32), BlockFormat(4)
    feedback = rounding.compute_feedback(zeros, block_format)
    assert not dequantize(rounding.round_blocks(zeros, block_format, feedback)).any()
    with pytest.raises(lite.UnsupportedError, match="exceeds float16"):
        rounding.round_blocks(zeros + 1e7, block_format)


def test_evaluator_matches_predictor_at_each_position(tmp_path):
    result, path = convert_llama(tmp_path)
    predictor = lite.load(path, "numpy")
    expected = [predictor.run(np.array([[x]]))[0][0].copy() for x in TOKEN_IDS]
    actual = SequenceEvaluator(result.graph, [TOKEN_IDS[:3], TOKEN_IDS]).compute_logits()
    np.testing.assert_allclose(actual, expected[:3] + expected, atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "max_divergence", "target"),
    [("int4", 0.05, "cpu"), ("weights-int4", 0.05, "numpy"), ("dynamic", 1e-3, "numpy")],
)
def test_quantized_model_reports_divergence_and_shares_embedding(
    mode, max_divergence, target, tmp_path
):
    settings = {"hidden_size": 48, "intermediate_size": 40}  # No multiples of a block.
    result, path = convert_llama(tmp_path, "model", settings, quantize=mode)
    assert 0 < result.encoding.divergence.kl_divergence < max_divergence
    assert "divergence from the source" in [*result.format_lines()][-1]
    lookup, *layers = (x for x in result.graph.nodes if isinstance(x.op, BlockDense | BlockGather))
    assert len(layers) == 5 and layers[-1].inputs[1:4] == lookup.inputs[1:4]
    assert {x.op.quantizes_input for x in layers} == {mode != "weights-int4"}
    expected = lite.load(convert_llama(tmp_path, "float", settings)[1], "numpy").run([[TOKEN_IDS]])
    actual = lite.load(path, target).run([[TOKEN_IDS]])
    assert np.square(actual[0] - expected[0]).mean() < 4 * max_divergence


def test_calibration_text_reduces_error_on_similar_text(tmp_path):
    text = "".join(np.random.default_rng(0).choice([*"#%&+"], 3000))
    (tmp_path / "text.txt").write_text(text[64:], "utf-8-sig")
    options = [{}, {"quantize": "int4"}, {"quantize": "int4", "calibration": tmp_path / "text.txt"}]
    graphs = [convert_llama(tmp_path, str(i), **x)[0].graph for i, x in enumerate(options)]
    token_ids = Tokenizer.from_metadata(graphs[0].metadata).encode(text[:64])
    exact, built_in, calibrated = (
        SequenceEvaluator(x, [token_ids]).compute_logits() for x in graphs
    )
    assert np.square(calibrated - exact).mean() < 0.7 * np.square(built_in - exact).mean()


def test_allocator_promotes_sensitive_layers_within_size_budget(tmp_path):
    settings = {"num_hidden_layers": 10, "vocab_size": 1024}
    source = save_directory(tmp_path / "x", make_llama_tensors(LLAMA_CONFIG | settings), **settings)
    graph = import_model(source, IoOverrides())
    matrices = {x.name: x for x in map(get_matrix, list_deferred_nodes(graph))}
    allocator, inputs = FormatAllocator(graph), np.ones((9, 96))
    down_matrices = [matrices[f"model.layers.{i}.mlp.down_proj.weight"] for i in range(10)]
    allocator.observe_inputs((down_matrices[1],), inputs)
    inputs[0] *= 100
    for matrix in down_matrices[2:]:
        allocator.observe_inputs((matrix,), inputs)
    assert [allocator.get_format(x).bits for x in down_matrices] == [4, 4, 6, *[4] * 6, 6]
    bit_count = sum(allocator.get_format(x).bits_per_weight * x.size for x in matrices.values())
    assert bit_count < 4.5 * sum(x.size for x in matrices.values()) + 2 * 1024 * 64


def test_model_without_tokenizer_quantizes_unchecked(tmp_path):
    (save_directory(tmp_path / "source") / "tokenizer.json").unlink()
    result = convert(tmp_path / "source", tmp_path / "model.lite", quantize="int4")
    assert 4 in result.encoding.weight_counts and "NOT CHECKED" in [*result.format_lines()][-1]


def test_smollm2_int4_is_smaller_and_more_accurate_than_q4_0(tmp_path):
    """llama.cpp's Q4_0 file has 91,727,264 bytes, and adds 4.16 to the perplexity here."""
    require_long_suite()
    text = require_corpus("text/wikitext2_test.txt").read_text("utf-8")
    source, perplexities = download_checkpoint(SMOLLM2), []
    for mode in (None, "int4"):
        result = convert(source, tmp_path / "model.lite", quantize=mode, check=False)
        windows = perplexity.split_windows(
            Tokenizer.from_metadata(result.graph.metadata), text, 4, 256
        )
        scorer = perplexity.create_numpy_scorer(tmp_path / "model.lite")
        perplexities.append(perplexity.compute_perplexity(scorer, windows))
    assert result.output_bytes <= 91_727_264
    assert perplexities[1] - perplexities[0] <= 0.6 * 4.16
