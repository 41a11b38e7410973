"""`Board`: the desktop's client for one board."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from lite.errors import UnsupportedError
from lite.format import ModelSource, parse_model
from lite.format.container import read_source
from lite.precision import Precision, check_precision
from lite.runtime.loader import Threads, add_path_context
from lite_tools.board import verification
from lite_tools.board.artifact import ModelArtifact
from lite_tools.board.case import VerificationCase
from lite_tools.board.connection import DEFAULT_TIMEOUT, Connection
from lite_tools.board.firmware import FirmwarePredictor, make_firmware_artifact
from lite_tools.board.remote import RemotePredictor
from lite_tools.board.upload import ProgressCallback, Uploader
from lite_tools.board.verification_result import Verification
from lite_tools.wire import DEFAULT_BAUD
from lite_tools.wire.messages import Message
from lite_tools.wire.reports import BoardInfo
from lite_tools.wire.transports import Port, get_port_name


class Board:
    """A session with the agent on `port`: a device, pyserial URL, `exec:COMMAND` or argument list.

    A microcontroller's test server may answer in place of an agent. `timeout` is the number of
    seconds to wait for any frame; it limits a model's run time only on a microcontroller.
    `progress` is called during uploads. Calls from several threads are serialized.
    """

    def __init__(
        self,
        port: Port,
        baud: int = DEFAULT_BAUD,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        progress: ProgressCallback | None = None,
    ) -> None:
        self.port = get_port_name(port)
        self._connection = Connection(self.port, baud, timeout)
        self._uploader = Uploader(self._connection, progress)
        self._connection.call_with_retry(lambda: None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def info(self) -> BoardInfo:
        """Return the board's hardware, software versions and sensor readings."""
        if firmware := self._connection.firmware:
            return BoardInfo.from_firmware(firmware)
        request = Message({"do": "info"})
        reply = self._connection.call_with_retry(lambda: self._connection.call_agent(request))
        return reply.get_field("info", BoardInfo)

    def load(
        self,
        model: ModelSource,
        target: str = "auto",
        threads: Threads = 1,
        *,
        memory_limit: int | None = None,
        precision: Precision = "fp32",
    ) -> RemotePredictor:
        """Load `model` like `lite.load`. The desktop compiles it if the agent allows that."""
        blob = read_source(model)
        with add_path_context(model):
            graph = parse_model(blob)
        if check_precision(precision) != "fp32":
            artifact = ModelArtifact.from_precision(graph, target, self.info(), precision)
            return RemotePredictor(self._uploader, artifact, threads, memory_limit)
        if self._connection.firmware:
            artifact = make_firmware_artifact(blob, graph, target, threads, memory_limit)
            return FirmwarePredictor(self._uploader, artifact, threads, None)
        artifact = ModelArtifact.from_model(blob, graph, target, self.info())
        return RemotePredictor(self._uploader, artifact, threads, memory_limit)

    def load_compiled(
        self, model: ModelSource, threads: Threads = 1, *, memory_limit: int | None = None
    ) -> RemotePredictor:
        """Load `model` like `lite.load_compiled`. The agent needs `--allow-compiled`."""
        if self._connection.firmware:
            raise UnsupportedError(
                "firmware runs no .litex file: give the .lite file that it holds"
            )
        with add_path_context(model):
            artifact = ModelArtifact.from_compiled(read_source(model))
        return RemotePredictor(self._uploader, artifact, threads, memory_limit)

    def verify(
        self,
        model: ModelSource,
        inputs: Any = None,
        *,
        target: str = "auto",
        threads: Threads = 1,
        compiled: bool = False,
        reference: ModelSource | None = None,
        tolerance: float | None = None,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        steps: int | None = None,
        precision: Precision = "fp32",
    ) -> Verification:
        """Compare `model` on the board with `reference`, by default `model`, on the desktop.

        Without `inputs`, both get seeded random inputs with the shapes `input_shapes`. `tolerance`
        is a fraction of a tensor's largest magnitude, and applies only to values that depend on
        float sums. `steps` is the number of consecutive runs: by default 8 for a model with state,
        and otherwise 1. `precision` applies to the board, if `model` is not `compiled`.
        """
        case = VerificationCase.from_model(
            model, compiled, reference, inputs, input_shapes, tolerance, steps
        )
        if compiled:
            return verification.verify_case(case, lambda: self.load_compiled(model, threads))
        load_model = functools.partial(
            self.load, target=target, threads=threads, precision=precision
        )
        if self._connection.firmware or precision != "fp32":
            result = verification.verify_case(case, lambda: load_model(model))
            reason = (
                "firmware returns only the outputs of its model"
                if self._connection.firmware
                else f"with precision {precision}, a layer that is an output would be float32"
            )
            return result if result else replace(result, why_no_layer=reason)
        return verification.verify_case(case, lambda: load_model(model), load_model)

    def close(self) -> None:
        """End the session, unload its models and release the port."""
        self._connection.close()
