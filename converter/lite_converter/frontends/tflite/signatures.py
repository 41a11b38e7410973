"""Selection of the signature to convert, and resolution of its tensor aliases."""

from lite.errors import InputError
from lite_converter.frontends.common.io_overrides import IoOverrides
from lite_converter.frontends.tflite.reader import Model, Signature


def select_signature(model: Model, overrides: IoOverrides) -> Signature:
    """Return the signature that `overrides` names or whose tensors it names, else the first."""
    if overrides.signature is not None:
        for signature in model.signatures:
            if signature.key == overrides.signature:
                return signature
        raise InputError(
            f"--signature names {overrides.signature!r}, but the file has "
            + (_format_signatures(model.signatures) if model.signatures else "no signatures")
        )
    signatures = sorted(model.signatures, key=lambda signature: signature.subgraph)
    if not signatures or signatures[0].subgraph:
        signatures.insert(0, Signature("", 0, {}, {}))
    if not (overrides.inputs or overrides.outputs):
        return signatures[0]
    matches = [signature for signature in signatures if _has_names(model, signature, overrides)]
    if any(not _is_equivalent(model, matches[0], other, overrides) for other in matches[1:]):
        raise InputError(
            f"the names {[*overrides.inputs, *overrides.outputs]} are ambiguous: "
            f"use --signature to choose among {_format_signatures(matches)}"
        )
    return (matches or signatures)[0]


def resolve_aliases(model: Model, signature: Signature, overrides: IoOverrides) -> IoOverrides:
    """Return `overrides` with the aliases of `signature` replaced by tensor names."""
    names = model.subgraphs[signature.subgraph].names

    def resolve_name(name: str, aliases: dict[str, int]) -> str:
        return names[aliases[name]] if name in aliases else name

    return IoOverrides(
        {resolve_name(name, signature.inputs): shape for name, shape in overrides.shapes.items()},
        [resolve_name(name, signature.inputs) for name in overrides.inputs],
        [resolve_name(name, signature.outputs) for name in overrides.outputs],
    )


def _has_names(model: Model, signature: Signature, overrides: IoOverrides) -> bool:
    """Return whether the subgraph of `signature` has every tensor that `overrides` names."""
    resolved = resolve_aliases(model, signature, overrides)
    return {*resolved.inputs, *resolved.outputs} <= {*model.subgraphs[signature.subgraph].names}


def _is_equivalent(
    model: Model, first: Signature, second: Signature, overrides: IoOverrides
) -> bool:
    """Return whether `overrides` selects the same tensors in `first` and `second`."""
    resolved = [resolve_aliases(model, signature, overrides) for signature in (first, second)]
    return first.subgraph == second.subgraph and resolved[0] == resolved[1]


def _format_signatures(signatures: list[Signature]) -> str:
    """Return one line per signature, with its key, inputs and outputs, for an error message."""
    return "these signatures:" + "".join(
        f"\n  {signature.key or '(the unnamed first subgraph)'}: "
        f"({', '.join(signature.inputs)}) -> ({', '.join(signature.outputs)})"
        for signature in signatures
    )
