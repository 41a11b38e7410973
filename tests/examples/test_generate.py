"""Generating text from C, and SmolLM2 from C and from Python on an emulated Cortex-A76."""

import shutil

import pytest

import lite
from emulation.emulator import install_system
from lite.tasks import TextGenerator
from lite_tools import cli
from support.cases.data_shapes import build_case
from support.harness.arm import require_arm_python
from support.harness.c_programs import CProject, run_command
from support.harness.requirements import require_long_suite
from support.models.language_models import convert_smollm2, make_decoder, make_script
from support.models.onnx_models import ROOT

GENERATE_SOURCE = ROOT / "examples" / "c" / "generate.c"
CORE, PROMPT = "cortex-a76", "Monday, Tuesday, Wednesday,"


def test_c_library_generates_text_and_truncates_cache(tmp_path):
    project = CProject(tmp_path)
    project.add_library("decoder.o", make_decoder(300, make_script("hello é🙂\x1b", 260)))
    project.add_library("plain.o", build_case("growth")[0])
    project.run_program(project.build_program("language.c", "-pthread"))
    shutil.copy(tmp_path / "decoder.h", tmp_path / "model.h")
    names = ("-Dmodel_get_model=decoder_get_model", "-DMODEL_CONTEXT_LENGTH=DECODER_CONTEXT_LENGTH")
    program = project.build_program(GENERATE_SOURCE, "-pthread", *names)
    assert project.run_program(program, 99, *[7] * 260) == "hello é🙂\\x1b\n"
    assert project.run_program(program, 1, *[7] * 260) == "hello\n"


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    require_long_suite()
    return convert_smollm2(tmp_path_factory.getbasetemp())


def test_smollm2_generates_from_c_on_emulated_board(model_path, tmp_path):
    project = CProject(tmp_path, CORE)
    assert cli.main(["compile", str(model_path), "--for", CORE, "-o", f"{tmp_path}/model.o"]) == 0
    assert (tmp_path / "model.h").stat().st_size < 30_000
    project.register_library("model.o")
    token_ids = TextGenerator(lite.load(model_path, "numpy")).encode(PROMPT)
    program = project.build_program(GENERATE_SOURCE, "-pthread")
    assert project.run_program(program, 3, *token_ids) == " Thursday, Friday\n"


def test_smollm2_generates_from_python_on_emulated_board(model_path, tmp_path):
    command, environment = require_arm_python(CORE)
    site_directory, compiled_path = tmp_path / "site", tmp_path / "model.litex"
    installer = (install_system(CORE) / "pip-install", "--target", site_directory)
    run_command(*installer, "--no-deps", "tokenizers", "jinja2", "markupsafe")
    environment["PYTHONPATH"] += f":{site_directory}"
    assert cli.main(["compile", str(model_path), "--for", CORE, "-o", str(compiled_path)]) == 0
    # The tiny template keeps the prompt short, and still needs the process that renders it.
    script = f"""if True:
        import sys, lite, lite.tasks
        predictor = lite.load_compiled(sys.argv[1], threads=2)
        predictor.metadata["chat_template"] = "{{{{ messages[0].content }}}}"
        messages = [dict(role="user", content={PROMPT!r})]
        print(*lite.tasks.TextGenerator(predictor).generate(messages, 3), sep="")"""
    output = run_command(*command, "-c", script, compiled_path, env=environment)
    assert output == " Thursday, Friday\n"
