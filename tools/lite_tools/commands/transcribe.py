"""`lite transcribe`: printing the text of a recording."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from lite.errors import require_extra
from lite.tasks.speech import SpeechRecognizer
from lite_tools.commands.options import add_model_options, add_opencl_options, open_model
from lite_tools.terminal import print_line, print_note


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser, threads="auto")
    parser.add_argument("audio", type=Path, help="a WAV, FLAC, MP3 or Ogg file")
    parser.add_argument("--language", metavar="CODE", help="such as en or de (default: detect it)")
    parser.add_argument("--translate", action="store_true", help="write the text in English")
    parser.add_argument(
        "--timestamps", action="store_true", help="show when each segment starts and ends"
    )
    parser.add_argument(
        "--json", action="store_true", help="print the text, the language and the segments as JSON"
    )
    add_opencl_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Print a line for each segment of the recording, as soon as it is decoded."""
    with require_extra("audio", "transcribing"):  # Before the model is compiled.
        import soundfile  # noqa: F401
    with open_model(arguments) as predictor:
        recognizer = SpeechRecognizer(
            predictor,
            arguments.language,
            timestamps=arguments.timestamps,
            translate=arguments.translate,
        )
        if arguments.json:
            print(json.dumps(dataclasses.asdict(recognizer.transcribe(arguments.audio))))
            return
        segment = None
        for segment in recognizer.stream_segments(arguments.audio):
            times = f"[{_format_time(segment.start)} --> {_format_time(segment.end)}] "
            print_line((times if arguments.timestamps else "") + segment.text.strip())
            sys.stdout.flush()
    if segment is None:
        print_note("no speech was found")
    elif arguments.language is None and len(recognizer.languages) > 1:
        print_note(f"the detected language is {segment.language}")


def _format_time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
