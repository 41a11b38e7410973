"""Comparing a model on the board with the desktop's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from lite import InputError, LiteError
from lite_tools.board.case import VerificationCase
from lite_tools.board.comparison import Expectation
from lite_tools.board.layer_search import LayerSearch, ModelLoader
from lite_tools.board.remote import RemotePredictor
from lite_tools.board.verification_result import Verification
from lite_tools.exactness import find_rounded_inexact_values

_MAX_NEAR_TIES = 8


def verify_case(
    case: VerificationCase,
    load_original: Callable[[], RemotePredictor],
    load_variant: ModelLoader | None = None,
) -> Verification:
    """Compare the board's outputs for `case`, and on a mismatch find the first differing layer.

    `load_original` loads the model on the board, and `load_variant` a serialized variant of it. The
    wider tolerance for rounded values could hide a bug, so it applies only after a rounding flip is
    observed.
    """
    search = (
        LayerSearch(case, case.model_under_test, load_variant)
        if case.model_under_test and load_variant
        else None
    )
    result = _compare_outputs(case, load_original, search)
    if result:
        return result
    can_flip = (
        case.tolerance is None
        and not case.has_rounding_flip
        and find_rounded_inexact_values(case.reference)
    )
    if can_flip and (search is None or search.has_rounding_flip()):
        return verify_case(replace(case, has_rounding_flip=True), load_original, load_variant)
    if search is None:
        return replace(result, why_no_layer="a .litex file is opaque: verify its .lite file")
    try:
        layer = search.find_first_differing_layer() or result.layer
        can_resolve = len(case.near_ties) < _MAX_NEAR_TIES
        if layer and can_resolve and (resolved_case := search.resolve_near_tie(layer)):
            return verify_case(resolved_case, load_original, load_variant)
    except LiteError as error:
        reason = f"the search for it failed: {error}"
        return result if result.layer else replace(result, why_no_layer=reason)
    unmatched = None if layer else "no layer of the same name in both models differs"
    return replace(result, layer=layer, why_no_layer=unmatched)


def _compare_outputs(
    case: VerificationCase, load_original: Callable[[], RemotePredictor], search: LayerSearch | None
) -> Verification:
    """Compare the outputs of each run, and then the inner values that they could mask."""
    runs = list(case.compute_expectations(case.reference.outputs))
    with load_original() as predictor:
        if len(predictor.outputs) != len(runs[0]):
            counts = f"{len(predictor.outputs)} outputs, but its reference has {len(runs[0])}"
            raise InputError(f"the model has {counts}")
        step_count = 0
        for inputs, expected in zip(case.steps, runs, strict=True):
            outputs = tuple(map(Expectation.compare_array, expected, predictor.run(inputs)))
            step_count += 1
            if any(output.differing for output in outputs):
                break
    result = Verification(
        predictor.target,
        outputs,
        advice=predictor.advice,
        steps=step_count,
        near_ties=case.near_ties,
    )
    if not (result and search and (masked := search.find_masked_values())):
        return result
    if layer := search.probe_values(masked):
        return replace(result, layer=layer)
    return replace(result, inner=tuple(value.name for value in masked))
