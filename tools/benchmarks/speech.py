"""Transcribe the corpus's audio beside faster-whisper: `python -m benchmarks.speech [--files N]`.

It needs faster-whisper, and PyTorch and `transformers` for CTranslate2's converter. Both engines
start from samples and decode greedily, in English and without timestamps. They alternate on each
file. Word differences are counted against edgelite's float transcript, which is `transformers`'s.
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from faster_whisper import WhisperModel
from huggingface_hub import snapshot_download

import lite
from benchmarks.corpus import CORPUS_DIRECTORY
from lite.dtypes import Array
from lite.inputs.audio import stream_audio
from lite.tasks.speech import SpeechRecognizer
from lite_converter import convert
from lite_tools.terminal import print_table

Transcriber = Callable[[Array], str]

_SAMPLE_RATE = 16_000


def count_word_edits(expected: str, actual: str) -> int:
    """Return the Levenshtein distance between the words of `expected` and of `actual`."""
    actual_words = split_words(actual)
    distances = list(range(len(actual_words) + 1))
    for row, expected_word in enumerate(split_words(expected), 1):
        previous, distances = distances, [row]
        for column, word in enumerate(actual_words):
            substitution = previous[column] + (word != expected_word)
            distances.append(min(substitution, previous[column + 1] + 1, distances[-1] + 1))
    return distances[-1]


def split_words(text: str) -> list[str]:
    """Return the words of `text` in lower case, without punctuation."""
    return re.findall(r"[\w']+", text.lower())


def load_edgelite(source: Path, directory: Path, mode: str | None, threads: int) -> Transcriber:
    """Load `source` with the quantization `mode`, converting it unless it is in `directory`."""
    if not (path := directory / f"{mode or 'float'}.lite").exists():
        convert(source, path, quantize=mode, check=False)
    recognizer = SpeechRecognizer(lite.load(path, threads=threads), "en")
    return lambda samples: recognizer.transcribe(samples).text


def load_baseline(source: Path, directory: Path, compute_type: str, threads: int) -> Transcriber:
    """Load `source` in faster-whisper, converting it unless it is in `directory`."""
    if not (path := directory / "ctranslate2").exists():
        from ctranslate2.converters import TransformersConverter  # It imports PyTorch.

        copied_files = ["tokenizer.json", "preprocessor_config.json"]
        TransformersConverter(str(source), copy_files=copied_files).convert(str(path))
    model = WhisperModel(str(path), "cpu", compute_type=compute_type, cpu_threads=threads)

    def transcribe(samples: Array) -> str:
        segments, _ = model.transcribe(
            samples, "en", beam_size=1, temperature=0, without_timestamps=True
        )
        return "".join(segment.text for segment in segments)

    return transcribe


def compare_engines(
    engines: dict[str, Transcriber], recordings: Sequence[Array], expected: Sequence[str]
) -> None:
    """Print each engine's time on `recordings`, and its word differences from `expected`."""
    seconds, edit_counts = dict.fromkeys(engines, 0.0), dict.fromkeys(engines, 0)
    for transcribe in engines.values():
        transcribe(recordings[0])
    for samples, expected_text in zip(recordings, expected, strict=True):
        for name, transcribe in engines.items():
            start = time.perf_counter()
            text = transcribe(samples)
            seconds[name] += time.perf_counter() - start
            edit_counts[name] += count_word_edits(expected_text, text)
    baseline = min(value for name, value in seconds.items() if name.startswith("faster-whisper"))
    word_count = sum(len(split_words(text)) for text in expected)
    rows = [["engine", "ms per file", "speedup", f"differences in {word_count} words"]]
    for name, total in seconds.items():
        edits = f"{edit_counts[name]} ({edit_counts[name] / word_count:.1%})"
        rows.append(
            [name, f"{total / len(recordings) * 1e3:.0f}", f"{baseline / total:.2f}x", edits]
        )
    print_table(rows, (1, 2, 3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai/whisper-tiny", help="on Hugging Face")
    parser.add_argument("--files", type=int, help="use only the first N files")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--modes", nargs="+", default=["dynamic"], help="of --quantize")
    parser.add_argument("--compute-types", nargs="+", default=["int8"], help="of faster-whisper")
    parser.add_argument("--directory", type=Path, help="keep the converted models here")
    arguments = parser.parse_args()
    source = Path(
        snapshot_download(arguments.model, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    )
    paths = sorted((CORPUS_DIRECTORY / "audio").glob("*.flac"))[: arguments.files]
    recordings = [np.concatenate([*stream_audio(path, _SAMPLE_RATE)]) for path in paths]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.directory or Path(temporary_directory)
        directory.mkdir(exist_ok=True)
        expected = [
            *map(load_edgelite(source, directory, None, max(arguments.threads)), recordings)
        ]
        for threads in arguments.threads:
            print(f"{len(paths)} files, threads={threads}")
            engines = {
                f"edgelite {mode}": load_edgelite(source, directory, mode, threads)
                for mode in arguments.modes
            } | {
                f"faster-whisper {name}": load_baseline(source, directory, name, threads)
                for name in arguments.compute_types
            }
            compare_engines(engines, recordings, expected)


if __name__ == "__main__":
    main()
