"""The manual's commands and examples run, and its links resolve."""

import io
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lite
from lite_converter import convert
from lite_targets.cpu.cross import LIBRARY_SUFFIXES
from lite_tools import cli
from lite_tools.board import connection
from lite_tools.wire.transports import SubprocessTransport
from support.harness.board_timeouts import extend_timeouts
from support.harness.boards import get_stdio_agent_command
from support.harness.manual import (
    PAGES,
    X,
    create_stub_file,
    find_anchors,
    find_examples,
    make_classifier,
)
from support.models import paddle_files

# Their examples need a GPU or an installed package, and the targets' own tests cover them.
PARSE_ONLY_PAGES = {"opencl.md", "writing-a-device.md"}
# Skip the source check and the timing for speed, and compile for the host so that results can run.
EXTRA_ARGUMENTS = {
    "convert": ["--no-check"],
    "compile": ["--for", "host"],
    "bench": ["--seconds", "0"],
}
parametrize_pages = partial(pytest.mark.parametrize, "page", ids=lambda page: page.name)


def make_frame_variables():
    create_stub_file("frames.onnx")
    convert("frames.onnx", "model.lite", pixel_input="bgr", mean=0, std=1, check=False)
    return {"frame": np.zeros((5, 7, 3), np.uint8)}


def make_sequence_variables():
    layers = [paddle_files.make_op("relu", "X=words")]
    convert(
        paddle_files.save_model(Path("words"), layers, {"words": (-1, 1)}, lod_level=1), "w.lite"
    )
    return {"predictor": lite.load("w.lite"), "ids": np.arange(19)}


def make_default_variables():
    create_stub_file("any.lite")
    return {
        **dict.fromkeys(["x", "image", "frame"], X),
        "inputs": [X],
        "model": make_classifier(),
        "predictor": lite.load("any.lite"),
        "camera": io.BytesIO(X.tobytes()),
    }


VARIABLE_FACTORIES = {"images.md": make_frame_variables, "sequences.md": make_sequence_variables}


@parametrize_pages([page for page in PAGES if any(find_examples(page))])
def test_manual_examples_run(page, tmp_path, monkeypatch):
    """Every port that an example names is redirected to an agent that the test starts."""
    agent = get_stdio_agent_command(tmp_path / "agent", "--allow-compiled")
    extend_timeouts(monkeypatch)
    monkeypatch.setattr(connection, "open_transport", lambda *_: SubprocessTransport(agent))
    monkeypatch.chdir(tmp_path)
    for example in find_examples(page):
        if isinstance(example, list):
            check_command(example, page.name not in PARSE_ONLY_PAGES and example[0] != "agent")
        elif ", *, " not in example:  # Those are signatures.
            code = compile(example, page.name, "exec")
            if page.name not in PARSE_ONLY_PAGES:
                create_missing_files(re.findall(r'"(\w+\.lite)"', example))
                exec(
                    code,
                    {
                        "lite": lite,
                        "np": np,
                        **VARIABLE_FACTORIES.get(page.name, make_default_variables)(),
                    },
                )


def create_missing_files(names):
    for name in names:
        if not Path(name).exists():
            create_stub_file(name)


def check_command(arguments, should_run):
    assert cli.parse_command(arguments[0], arguments[1:])
    if should_run:
        create_missing_files(arguments)
        is_library = any(argument.endswith(LIBRARY_SUFFIXES) for argument in arguments)
        is_arm_only = "fp16" in arguments
        extra_arguments = [] if is_library or is_arm_only else EXTRA_ARGUMENTS.get(arguments[0], [])
        assert cli.main(arguments + extra_arguments) == 0, arguments


@parametrize_pages(PAGES)
def test_manual_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        assert not anchor or anchor in find_anchors(target), (file, anchor)


def test_manual_indexes_every_page_and_command():
    readme, commands = (
        PAGES[0].parent / name for name in ("README.md", "docs/reference/commands.md")
    )
    assert [
        page
        for page in PAGES[1:]
        if f"({page.relative_to(readme.parent).as_posix()}" not in readme.read_text()
    ] == []
    assert [name for name in cli.COMMANDS if f"`lite {name}" not in commands.read_text()] == []
