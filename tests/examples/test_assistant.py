"""The voice assistant example, on its four real models."""

import json
import runpy
import shutil
import sys
from difflib import SequenceMatcher

import numpy as np
import pytest
import soundfile

import lite
from lite.tasks import SpeechRecognizer
from lite_converter import convert
from support.harness.requirements import require_corpus, require_long_suite, require_program
from support.models.language_models import convert_smollm2, download_checkpoint
from support.models.onnx_models import ROOT

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def test_assistant_answers_spoken_question(tmp_path, tmp_path_factory, monkeypatch, capsys):
    require_long_suite()
    require_program("espeak-ng")
    voice_path = download_checkpoint("rhasspy/piper-voices", [f"{VOICE}*"]) / VOICE
    convert(require_corpus("onnx/silero_vad.onnx"), tmp_path / "silero.lite", check=False)
    convert(voice_path, tmp_path / "piper.lite", check=False)
    shutil.copy(f"{voice_path}.json", tmp_path / "piper.json")
    whisper_directory = download_checkpoint("openai/whisper-tiny")
    convert(whisper_directory, tmp_path / "whisper.lite", quantize="dynamic", check=False)
    (tmp_path / "smollm2.lite").symlink_to(convert_smollm2(tmp_path_factory.getbasetemp()))

    example = runpy.run_path(str(ROOT / "examples" / "assistant" / "assistant.py"))
    config = json.loads((tmp_path / "piper.json").read_bytes())
    synthesizer, sample_rate = lite.load(tmp_path / "piper.lite"), config["audio"]["sample_rate"]
    question = example["synthesize_speech"](synthesizer, config, "What is the capital of France?")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["assistant.py", ".", "question.wav", "answer.wav"])

    soundfile.write("question.wav", np.zeros(sample_rate), sample_rate)
    with pytest.raises(SystemExit, match="has no speech"):
        example["main"]()
    soundfile.write("question.wav", np.pad(question, sample_rate), sample_rate)
    example["main"]()
    question_line, answer_line = capsys.readouterr().out.splitlines()
    assert "capital of France" in question_line
    # The wording of so small a model depends on the CPU's rounding, but its topic does not.
    answer = answer_line.removeprefix("answer: ")
    assert "France" in answer or "Paris" in answer
    spoken = SpeechRecognizer(lite.load("whisper.lite"), "en").transcribe("answer.wav").text
    assert SequenceMatcher(None, spoken.lower(), answer.lower()).ratio() > 0.8
