"""The perplexity of language models on the same tokens: `.lite` files, and GGUF files in llama.cpp.

    python tools/benchmarks/perplexity.py TEXT FLOAT.lite INT4.lite Q4_0.gguf [--windows N]

The first model must be a `.lite` file: it supplies the tokenizer and the baseline.
The windows are spread evenly over TEXT, each starts with an empty cache, and every token but a
window's first is scored. A `.lite` file decodes one token at a time with its native code, or with
`--numpy` a window at a time with the operators' definitions, which is faster in float32.
GGUF files need `llama-cpp-python`.
"""

import argparse
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

import lite
from lite.dtypes import INT64, Array
from lite.format import read_model
from lite.tasks.tokenizer import Tokenizer
from lite_converter.quantize.blocks.evaluation import SequenceEvaluator, compute_log_probabilities

type Scorer = Callable[[list[int]], Iterable[Array]]
"""Returns the logits after each of the given tokens."""


def create_native_scorer(path: Path) -> Scorer:
    predictor = lite.load(path)

    def decode_tokens(token_ids: list[int]) -> Iterator[Array]:
        predictor.reset_state()
        for token_id in token_ids:
            yield predictor.run(np.array([[token_id]], INT64))[0][0]

    return decode_tokens


def create_numpy_scorer(path: Path) -> Scorer:
    graph = read_model(path)
    return lambda token_ids: SequenceEvaluator(graph, [token_ids]).compute_logits()


def create_llama_cpp_scorer(path: Path, length: int) -> Scorer:
    import llama_cpp

    model = llama_cpp.Llama(
        str(path), n_ctx=length, logits_all=True, n_threads=1, n_threads_batch=1, verbose=False
    )

    def evaluate_tokens(token_ids: list[int]) -> Array:
        model.reset()
        model.eval(token_ids)
        return model.scores[: len(token_ids)]

    return evaluate_tokens


def split_windows(tokenizer: Tokenizer, text: str, count: int, length: int) -> list[list[int]]:
    """Return up to `count` disjoint windows of `length` tokens, spread evenly over `text`."""
    token_ids, step = tokenizer.encode(text), length - len(tokenizer.prefix_ids)
    starts = range(0, len(token_ids) - step + 1, max(step, len(token_ids) // count))
    return [tokenizer.prefix_ids + token_ids[start : start + step] for start in starts[:count]]


def compute_perplexity(score: Scorer, windows: list[list[int]]) -> float:
    log_probabilities = [
        float(compute_log_probabilities(logits)[next_id])
        for window in windows
        for logits, next_id in zip(score(window[:-1]), window[1:], strict=True)
    ]
    return float(np.exp(-np.mean(log_probabilities)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--windows", type=int, default=16)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--numpy", action="store_true")
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_metadata(read_model(arguments.models[0]).metadata)
    text = arguments.text.read_text(encoding="utf-8")
    windows = split_windows(tokenizer, text, arguments.windows, arguments.length)
    print(f"{len(windows)} windows of {arguments.length} tokens")
    factories: dict[str, Callable[[Path], Scorer]] = {
        ".lite": create_numpy_scorer if arguments.numpy else create_native_scorer,
        ".gguf": functools.partial(create_llama_cpp_scorer, length=arguments.length),
    }
    perplexities = []
    for path in arguments.models:
        perplexities.append(compute_perplexity(factories[path.suffix](path), windows))
        print(
            f"{path.name:30} {path.stat().st_size / 1e6:8.2f} MB  perplexity "
            f"{perplexities[-1]:7.3f} ({perplexities[-1] - perplexities[0]:+.3f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
