"""Quantize all-MiniLM-L6-v2 in each mode: `python -m benchmarks.embeddings [MODE]...`.

The accuracy reference is ONNX Runtime on the float model. The latency baseline is ONNX Runtime on
the quantized file that is published with the model.
"""

import argparse
import functools
import json
import re
import tempfile
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import lite
from benchmarks.baselines import EDGELITE, Runner, load_onnx_runtime, time_interleaved
from lite.dtypes import Array
from lite_converter import convert
from lite_converter.quantize.weights import ENCODERS
from lite_tools.terminal import format_byte_count, print_table

SENTENCES = (
    "Turn off the kitchen lights.",
    "What will the weather be like in Lisbon tomorrow?",
    "The pump's bearing has been running hot since Tuesday.",
    "She sold her old bicycle and bought a train ticket.",
    "Error 42: the disk is full",
    "Interest rates rose by a quarter of a point, and bond prices fell.",
    "Mix the flour with cold butter until it looks like breadcrumbs.",
    "A fox crossed the road just before dawn.",
    "Please reset my password, I can't log in!",
    "The patient reports a dry cough, a mild fever and no chest pain.",
    "Hello",
    "Glaciers carve valleys over thousands of years, leaving lakes and ridges of gravel behind.",
)
FLOAT_MODEL = "onnx/model.onnx"
_QUANTIZED_MODEL = "onnx/model_quantized.onnx"
_TIMED_LENGTHS = (16, 128)


def download_file(name: str) -> Path:
    """Return the local path of the file `name` in the model's Hugging Face repository."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))


def tokenize_text(text: str, vocabulary: Container[str]) -> Iterator[str]:
    """Yield the WordPiece tokens of ASCII `text`, by greedy longest match in `vocabulary`."""
    yield "[CLS]"
    for word in re.findall(r"[a-z0-9]+|\S", text.lower()):
        while word != "##":
            end = max(end for end in range(1, len(word) + 1) if word[:end] in vocabulary)
            yield word[:end]
            word = f"##{word[end:]}"
    yield "[SEP]"


def make_inputs(token_ids: Sequence[int]) -> list[Array]:
    """Return the input IDs, attention mask and token types for one sequence of `token_ids`."""
    tokens = np.array([token_ids], np.int64)
    return [tokens, np.ones_like(tokens), np.zeros_like(tokens)]


def load_baseline(name: str, inputs: list[Array]) -> Runner:
    """Return an ONNX Runtime runner for the published file `name` on `inputs`."""
    runner = load_onnx_runtime(download_file(name), inputs)
    assert runner
    return runner


def pool_embedding(outputs: Sequence[Array]) -> Array:
    """Return the normalized mean of the token embeddings in `outputs`."""
    mean = outputs[0][0].mean(0)
    return mean / np.linalg.norm(mean)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modes", nargs="*", default=list(ENCODERS))
    modes = parser.parse_args().modes
    vocabulary = json.loads(download_file("tokenizer.json").read_bytes())["model"]["vocab"]
    sequences = [
        [vocabulary[token] for token in tokenize_text(text, vocabulary)] for text in SENTENCES
    ]
    samples = [make_inputs(token_ids) for token_ids in sequences]
    expected = [pool_embedding(load_baseline(FLOAT_MODEL, inputs)()) for inputs in samples]
    timed_inputs = [
        make_inputs(np.concatenate(sequences)[:length].tolist()) for length in _TIMED_LENGTHS
    ]
    baselines = [load_baseline(_QUANTIZED_MODEL, inputs) for inputs in timed_inputs]
    published = [pool_embedding(load_baseline(_QUANTIZED_MODEL, inputs)()) for inputs in samples]
    print(
        f"ONNX Runtime's minimum cosine: {min(map(np.dot, expected, published, strict=True)):.4f}"
    )
    rows = [
        ["mode", "file", "compiled", "minimum cosine", *(f"{n} tokens" for n in _TIMED_LENGTHS)]
    ]
    for mode in modes:
        with tempfile.TemporaryDirectory() as directory:
            model_path = Path(directory, "model.lite")
            conversion = convert(download_file(FLOAT_MODEL), model_path, quantize=mode)
            predictor = lite.load(model_path)
        actual = [pool_embedding(predictor.run(inputs)) for inputs in samples]
        cosine = min(map(np.dot, expected, actual, strict=True))
        sizes = (conversion.output_bytes, len(predictor.executable.serialize()))
        rows.append([mode, *map(format_byte_count, sizes), f"{cosine:.4f}"])
        for inputs, baseline in zip(timed_inputs, baselines, strict=True):
            runners: dict[str, Runner] = {
                EDGELITE: functools.partial(predictor.run, inputs),
                "baseline": baseline,
            }
            seconds, baseline_seconds = time_interleaved(runners, 9).values()
            rows[-1].append(f"{seconds * 1e3:.2f} ms ({baseline_seconds / seconds:.2f}x)")
    print_table(rows, range(1, len(rows[0])))


if __name__ == "__main__":
    main()
