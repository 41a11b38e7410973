"""The names in a model never affect the generated code."""

import pytest

import lite
from lite.format import read_model, serialize_model
from lite.ir import extent
from lite_targets.cpu import CpuTarget, compiler
from support.cases.golden import load_golden_files
from support.models.onnx_models import assert_identical

SPECIAL_CHARACTERS = '" + -x }\n@marker = global i8 0 ; %s {0} \\ \0'


@pytest.mark.parametrize("name", ["max_pool", "gather", "lod", "lstm", "state", "suppression"])
def test_generated_code_is_independent_of_model_names(name, monkeypatch):
    (contents, inputs, _), modules = load_golden_files()[name], []
    submit_unit, make_dynamic_dim = compiler.UnitCompiler.submit_unit, extent.make_dynamic_dim
    monkeypatch.setattr(
        compiler.UnitCompiler,
        "submit_unit",
        lambda self, ir_text: modules.append(ir_text) or submit_unit(self, ir_text),
    )
    expected = lite.Predictor(CpuTarget().compile(read_model(contents))).run(inputs)
    original_modules = modules.copy()
    with monkeypatch.context() as patch:
        patch.setattr(
            extent,
            "make_dynamic_dim",
            lambda name, *bounds: make_dynamic_dim(name + SPECIAL_CHARACTERS, *bounds),
        )
        graph = read_model(contents)
    for named in (*graph.nodes, *graph.list_values()):
        named.name = SPECIAL_CHARACTERS + named.name
    results = lite.Predictor(CpuTarget().compile(read_model(serialize_model(graph)))).run(inputs)
    assert original_modules and modules == 2 * original_modules
    assert_identical(results, expected)
