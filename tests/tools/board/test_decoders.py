"""Language and speech models through the general commands, and on a board."""

import json

import numpy as np
import pytest

import lite
from lite.tasks import SpeechRecognizer, TextGenerator
from lite_converter import convert
from lite_tools.board.case import VerificationCase
from support.harness.boards import run_lite_command
from support.models.checkpoints import save_directory
from support.models.speech_models import make_modulated_noise, save_whisper

CONTEXT_LENGTH = 16


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("decoders")
    paths = {name: directory / f"{name}.lite" for name in ("generate", "transcribe")}
    for (name, path), save in zip(paths.items(), (save_directory, save_whisper), strict=True):
        convert(save(directory / name), path, context_length=CONTEXT_LENGTH)
    return paths


@pytest.mark.parametrize("name", ["generate", "transcribe"])
def test_benchmarks_do_not_overflow_context(models, name, port, capsys):
    for command in (["bench"], ["board", "bench", "--port", port]):
        for options in ([], ["--input-shape", f"1,{CONTEXT_LENGTH}"]):
            argv = (models[name], "--target", "numpy", "--seconds", 0, "--json", *options)
            status, stdout, _ = run_lite_command(capsys, *command, *argv)
            assert (status, json.loads(stdout)["runs"]) == (0, 3)


@pytest.mark.parametrize("name", ["generate", "transcribe"])
def test_verify_runs_prompt_and_single_tokens(models, name, connected_board):
    steps = VerificationCase.from_model(models[name], False, None, None, None, None).steps
    assert [inputs[0].size for inputs in steps] == [8] + [1] * 7
    assert len(np.unique(steps[0][0])) > 1
    result = connected_board.verify(models[name], target="numpy")
    assert (bool(result), result.steps) == (True, 8)


@pytest.mark.parametrize("name", ["generate", "transcribe"])
@pytest.mark.parametrize("inputs", [[], ["note.wav"]])
def test_run_names_task_command(models, name, inputs, capsys):
    status, _, stderr = run_lite_command(capsys, "run", models[name], *inputs, "--target", "numpy")
    assert (status, f"`lite {name}`" in stderr) == (1, True)


def test_tasks_accept_remote_predictor(models, connected_board):
    def run_tasks(load):
        generator = TextGenerator(load(models["generate"], "numpy"))
        generations = [generator.generate([5, 6, last], 4) for last in (7, 8)]
        recognizer = SpeechRecognizer(load(models["transcribe"], "numpy"))
        return (
            [("".join(x), x.token_ids, x.reused_token_count) for x in generations],
            recognizer.transcribe(make_modulated_noise()),
        )

    assert run_tasks(connected_board.load) == run_tasks(lite.load)


def test_remote_truncate_cache_rejects_invalid_length(models, connected_board):
    with connected_board.load(models["generate"], "numpy") as predictor:
        predictor.run(np.int64([[1, 2, 3]]))
        for length, error_type in ((4, lite.OutOfRangeError), (1.5, lite.InputError)):
            with pytest.raises(error_type, match="length must be"):
                predictor.truncate_cache(length)
        assert predictor.get_cache_length() == 3
