"""The file that is uploaded to a board for a model, and the binding of its inputs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from lite import Executable, UnsupportedError, __version__
from lite.dtypes import Array
from lite.format.container import read_source
from lite.format.litex import read_variant
from lite.inputs.constraints import InputConstraints, find_input_constraints
from lite.ir.graph import Graph
from lite.precision import Precision
from lite.runtime.input_checks import match_inputs
from lite.runtime.io_binding import Tensors
from lite_tools.wire.messages import attach_lod
from lite_tools.wire.reports import BoardInfo


@dataclass(frozen=True, eq=False)
class ModelArtifact:
    """The contents `blob` of a `.lite` or `.litex` file, with what the desktop knows about it."""

    blob: Array
    executable: Executable
    """Provides the inputs, outputs and metadata. It is never run on the desktop."""
    is_compiled: bool
    target: str = "auto"
    fallback_hint: str | None = None
    """If compilation for the board was not possible: the reason, or how to enable it."""
    constraints: InputConstraints = InputConstraints()  # noqa: RUF009 (It is immutable.)

    @staticmethod
    def from_compiled(blob: Array) -> ModelArtifact:
        """Return the artifact of `blob`, the contents of a `.litex` file."""
        return ModelArtifact(blob, Executable.from_variant(read_variant(blob.data)), True)

    @staticmethod
    def from_graph(blob: Array, graph: Graph) -> ModelArtifact:
        """Return the artifact of `blob`, the `.lite` file that contains `graph`."""
        constraints = find_input_constraints(graph)
        return ModelArtifact(blob, Executable.from_graph(graph), False, constraints=constraints)

    @staticmethod
    def from_model(blob: Array, graph: Graph, target: str, board: BoardInfo) -> ModelArtifact:
        """Return `graph` compiled for `board` if possible and `target` allows it.

        Otherwise the artifact is `blob`, the `.lite` file that contains `graph`.
        """
        fallback_hint = None
        if target in ("auto", "cpu") and not (fallback_hint := _get_compilation_hint(board)):
            try:
                return _compile_artifact(graph, board, "fp32")
            except UnsupportedError as error:
                fallback_hint = str(error)
        artifact = ModelArtifact.from_graph(blob, graph)
        return replace(artifact, target=target, fallback_hint=fallback_hint)

    @staticmethod
    def from_precision(
        graph: Graph, target: str, board: BoardInfo, precision: Precision
    ) -> ModelArtifact:
        """Return `graph` compiled for `board` in `precision`, with no fallback."""
        if target not in ("auto", "cpu"):
            raise UnsupportedError(f"precision {precision} requires the cpu target, got {target}")
        if hint := "it runs firmware" if board.firmware else _get_compilation_hint(board):
            raise UnsupportedError(
                f"precision {precision} requires compiling for the board: {hint}"
            )
        return _compile_artifact(graph, board, precision)


def _compile_artifact(graph: Graph, board: BoardInfo, precision: Precision) -> ModelArtifact:
    from lite_targets.cpu.cross import compile_for_cpus

    program = read_source(compile_for_cpus(graph, [str(board.cpu)], precision))
    return replace(ModelArtifact.from_compiled(program), constraints=find_input_constraints(graph))


def bind_inputs(executable: Executable, inputs: Any) -> Tensors:
    """Return `inputs`, as passed to `run`, as one tensor per parameter of `executable`.

    They are validated here, so that an invalid input raises before anything is sent.
    """
    plan = executable.lod_plan
    arrays = plan.make_graph_inputs(inputs)
    match_inputs(plan.graph_inputs, arrays)
    if not plan.has_offsets:
        return arrays
    # The protocol carries offsets as the LoDs of their tensors, not as separate arrays.
    levels = (offsets.tolist() for offsets in arrays[len(plan.parameters) :])
    return [
        attach_lod(array, list(islice(levels, spec.lod_level)))
        for spec, array in zip(plan.parameters, arrays, strict=False)
    ]


def _get_compilation_hint(board: BoardInfo) -> str | None:
    """Return why `board` cannot run code compiled on this desktop, or None if it can."""
    if board.cpu is None:
        return f"edgelite generates no code for {board.architecture}"
    if not board.allows_compiled:
        return "for the fast path, start the agent with --allow-compiled"
    if board.release != __version__:
        return (
            f"for the fast path, install one release of edgelite on the board ({board.release}) "
            f"and the desktop ({__version__})"
        )
    return None
