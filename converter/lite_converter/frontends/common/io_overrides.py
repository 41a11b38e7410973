"""Resolving a model's inputs, outputs and input shapes from its declarations and user overrides."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from lite.errors import InputError
from lite.ir.extent import UNBOUNDED, Dim, Shape, make_dynamic_dim
from lite.ir.spec import split_shape
from lite_converter.building.builder import check_rank

DEFAULT_CONTEXT_LENGTH = 4096

type ShapeRequest = str | Sequence[int | str | tuple[int, int]]
"""`"1,3,32..960,?"` or `(1, 3, (32, 960), "?")`: each dimension is static, a range or dynamic."""

type DeclaredShape = Sequence[int | str | None]
"""A shape as the model declares it: each dimension is static, named or unknown."""


@dataclass(frozen=True)
class GraphCut[N]:
    """The source nodes that compute `outputs` from `inputs`, in execution order."""

    inputs: list[str]
    outputs: list[str]
    nodes: list[N]


@dataclass(frozen=True)
class IoOverrides:
    """The user's overrides of the model's inputs and outputs. Empty fields override nothing."""

    shapes: Mapping[str, ShapeRequest] = field(default_factory=dict)
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    signature: str | None = None
    """The key of the TFLite signature to convert."""
    context_length: int | None = None
    """The capacity of a decoder's attention caches."""
    is_quantized: bool = False
    """Whether the model will be quantized, so that its attention caches may be too."""
    cache_type: str | None = None
    """The element type of a decoder's attention caches, instead of the default."""

    def cut_graph[N](
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        nodes: Sequence[N],
        get_node_inputs: Callable[[N], Iterable[str]],
        get_node_outputs: Callable[[N], Iterable[str]],
    ) -> GraphCut[N]:
        """Return the subgraph between the requested inputs and outputs.

        `inputs`, `outputs` and `nodes`, in execution order, describe the whole model. Its inputs
        follow the requested ones, unless the cut leaves them unused. A live node may also produce a
        requested input; the importer must then use the graph input instead of that result.
        """
        known_names = {
            *inputs,
            *outputs,
            *(name for node in nodes for name in get_node_outputs(node)),
        }
        for option, names in (("--inputs", self.inputs), ("--outputs", self.outputs)):
            _check_names(option, names, known_names)
        output_names, new_inputs = list(self.outputs or outputs), set(self.inputs)
        live_names, live_nodes = set(output_names), []
        for node in reversed(nodes):
            if any(
                name and name in live_names and name not in new_inputs
                for name in get_node_outputs(node)
            ):
                live_names.update(get_node_inputs(node))
                live_nodes.append(node)
        is_uncut = not (self.inputs or self.outputs)
        model_inputs = [
            name for name in inputs if name not in new_inputs and (is_uncut or name in live_names)
        ]
        return GraphCut([*self.inputs, *model_inputs], output_names, live_nodes[::-1])


def _check_names(option: str, names: Sequence[str], known_names: set[str]) -> None:
    """Raise `InputError` if the `names` passed to `option` repeat or are not in `known_names`."""
    if len(set(names)) != len(names):
        raise InputError(f"{option} names a tensor twice: {list(names)}")
    for name in names:
        if not name or name not in known_names:
            similar = difflib.get_close_matches(name, known_names)
            hint = f"; similar names: {similar}" if similar else ""
            raise InputError(f"{option} names {name!r}, which is not a tensor of the model{hint}")


def resolve_input_shapes(
    declared: Mapping[str, DeclaredShape | None], requests: Mapping[str, ShapeRequest]
) -> dict[str, Shape]:
    """Return the shape of each input in `declared`, overridden by `requests`.

    A request named "" applies to the only input. Dimensions with the same name stay equal, unless
    the requests differ for them.
    """
    if "" in requests and len(declared) == 1:
        requests = {next(iter(declared)): requests[""]}
    if unknown := [name for name in requests if name not in declared]:
        raise InputError(f"--input-shape names {unknown}, but the inputs are {list(declared)}")
    dims_by_name: dict[str, Dim] = {}
    shapes = {}
    for name in sorted(declared, key=lambda name: name not in requests):
        declared_dims = declared[name]
        requested_dims = _split_request(requests[name]) if name in requests else None
        if declared_dims is None:
            if requested_dims is None:
                raise InputError(f"the model declares no shape for {name!r}: use --input-shape")
            declared_dims = [None] * len(requested_dims)
        if requested_dims is not None and len(requested_dims) != len(declared_dims):
            raise InputError(
                f"--input-shape for {name!r} must have {len(declared_dims)} axes, "
                f"got {len(requested_dims)}"
            )
        check_rank(len(declared_dims))
        dims = []
        for axis, size in enumerate(declared_dims):
            dim_name = size if isinstance(size, str) else f"{name}.{axis}"
            if requested_dims is not None:
                dim = _parse_dim(requested_dims[axis], dim_name)
                if dims_by_name.setdefault(dim_name, dim) != dim:
                    dim = _parse_dim(requested_dims[axis], f"{name}.{axis}")
            else:
                dim = (
                    size
                    if isinstance(size, int)
                    else dims_by_name.setdefault(dim_name, make_dynamic_dim(dim_name))
                )
            dims.append(dim)
        shapes[name] = tuple(dims)
    return {name: shapes[name] for name in declared}


def _split_request(request: ShapeRequest) -> list[str]:
    """Return the text of each dimension in `request`."""
    if isinstance(request, str):
        return split_shape(request)
    return ["..".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in request]


def _parse_dim(text: str, dim_name: str) -> Dim:
    """Parse `text` as a static size, or as a dynamic dimension named `dim_name`."""
    if text.strip() in ("?", "-1"):
        return make_dynamic_dim(dim_name)
    bounds = [bound.strip() for bound in text.split("..")]
    if len(bounds) > 2 or not all(bound.isdecimal() for bound in bounds):
        raise InputError(
            f"a size in --input-shape must have the form 224, 32..960 or ?, got {text!r}"
        )
    low, high = int(bounds[0]), int(bounds[-1])
    if not low <= high <= UNBOUNDED:
        raise InputError(
            f"a size in --input-shape must satisfy low <= high <= {UNBOUNDED}, got {text!r}"
        )
    return low if low == high else make_dynamic_dim(dim_name, low, high)
