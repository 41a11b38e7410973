"""Answer a spoken question with speech: python assistant.py MODELS question.wav answer.wav

It needs the `audio` extra and the program espeak-ng. Prepare the directory MODELS once, from
github.com/snakers4/silero-vad and these models on Hugging Face: openai/whisper-tiny,
HuggingFaceTB/SmolLM2-135M-Instruct and rhasspy/piper-voices.

    lite convert silero_vad.onnx -o MODELS/silero.lite
    lite convert whisper-tiny -o MODELS/whisper.lite --quantize dynamic
    lite convert SmolLM2-135M-Instruct -o MODELS/smollm2.lite --quantize int4
    lite convert en_US-ljspeech-medium.onnx -o MODELS/piper.lite
    cp en_US-ljspeech-medium.onnx.json MODELS/piper.json
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import soundfile

import lite
from lite.inputs.audio import stream_audio
from lite.system.files import check_output_path, open_atomic_write
from lite.tasks import SpeechRecognizer, TextGenerator
from lite_tools.terminal import escape_prose

SAMPLE_RATE = 16_000
FRAME_SAMPLES, CONTEXT_SAMPLES = 512, 64  # Silero reads a frame, after the end of the previous one.
SPEECH_THRESHOLD, MARGIN_SAMPLES = 0.5, SAMPLE_RATE // 4
SYSTEM_PROMPT = "You are a helpful assistant. Answer in one short sentence."


def trim_to_speech(detector, samples):
    """Return `samples` from the first to the last frame with speech, which may be none."""
    padded = np.pad(samples, (CONTEXT_SAMPLES, FRAME_SAMPLES))
    state, speech_offsets = np.zeros((2, 1, 128), np.float32), []
    for offset in range(0, len(samples), FRAME_SAMPLES):
        frame = padded[None, offset : offset + CONTEXT_SAMPLES + FRAME_SAMPLES]
        inputs = {"input": frame, "state": state, "sr": np.array(SAMPLE_RATE, np.int64)}
        probability, state = detector.run(inputs)
        if probability.item() > SPEECH_THRESHOLD:
            speech_offsets.append(offset)
    if not speech_offsets:
        return samples[:0]
    return samples[max(speech_offsets[0] - MARGIN_SAMPLES, 0) : speech_offsets[-1] + MARGIN_SAMPLES]


def phonemize_text(text, voice):
    """Return the IPA phonemes of `text`, with the punctuation that espeak-ng would drop."""
    clauses = []
    for words, punctuation in re.findall(r"(.+?)(?:([,.:;!?])(?:\s+|$)|$)", text, re.DOTALL):
        command = ["espeak-ng", "-q", "--ipa", "-v", voice, "--stdin"]
        phonemes = subprocess.check_output(command, input=words, encoding="utf-8")
        clauses.append(" ".join(phonemes.split()) + punctuation)
    return unicodedata.normalize("NFD", " ".join(clauses))


def synthesize_speech(synthesizer, config, text):
    """Return the samples of `text`, spoken by the Piper voice that has `config`."""
    symbols = ["^", *phonemize_text(text, config["espeak"]["voice"])]
    id_map = config["phoneme_id_map"]
    ids = [x for symbol in symbols if symbol in id_map for x in id_map[symbol] + id_map["_"]]
    ids += id_map["$"]
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    inputs = {
        "input": np.int64([ids]),
        "input_lengths": np.int64([len(ids)]),
        "scales": np.float32(scales),
    }
    return synthesizer.run(inputs)[0].ravel().clip(-1, 1)


def answer_question(model_directory, question_path, answer_path):
    def load_model(name):
        return lite.load(model_directory / f"{name}.lite", threads="auto")

    check_output_path(answer_path, [question_path])
    config = json.loads((model_directory / "piper.json").read_bytes())
    samples = np.concatenate([*stream_audio(question_path, SAMPLE_RATE)])
    speech = trim_to_speech(load_model("silero"), samples)
    if not speech.size:
        raise lite.InputError(f"{question_path} has no speech")
    question = SpeechRecognizer(load_model("whisper"), language="en").transcribe(speech).text
    print("question:", escape_prose(question))
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": question}]
    generator = TextGenerator(load_model("smollm2"))
    answer = "".join(generator.generate(messages, 60, stop="\n"))
    print("answer:", escape_prose(answer))
    samples = synthesize_speech(load_model("piper"), config, answer)
    with open_atomic_write(answer_path) as stream:
        soundfile.write(stream, samples, config["audio"]["sample_rate"], format="WAV")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("model_directory", "question_path", "answer_path"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    if not shutil.which("espeak-ng"):
        sys.exit(
            "error: Piper needs the program espeak-ng, which Debian's package of that name has"
        )
    try:
        answer_question(**vars(arguments))
    except (lite.LiteError, OSError) as error:
        sys.exit(f"error: {escape_prose(str(error))}")


if __name__ == "__main__":
    main()
