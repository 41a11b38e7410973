"""The request handler of one session. Each model runs in its own worker process."""

import dataclasses
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lite import MemoryLimitError, StateError, UnsupportedError
from lite_tools.agent import sensors
from lite_tools.wire.errors import CrashError, TransportError
from lite_tools.wire.messages import CHUNK_BYTES, DICTIONARY_BYTES, Message, MessageParser
from lite_tools.wire.transports import SubprocessTransport

if TYPE_CHECKING:
    from lite_tools.agent.store import Store

MAX_MODELS = 64


@dataclass(frozen=True)
class Settings:
    """The agent's command-line options."""

    store: "Store"
    allow_compiled: bool = False
    modules: tuple[str, ...] = ()
    """The modules that each worker process imports, to register their custom operators."""


class Service:
    """Handles `requests` in order on its own thread, and calls `on_reply` after each reply."""

    def __init__(self, settings: Settings, on_reply: Callable[[], None]) -> None:
        self.requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._settings, self._on_reply = settings, on_reply
        self._workers: dict[int, SubprocessTransport] = {}
        self._current_offer, self._base_digest = ("", 0), ""
        self._has_ended = False
        threading.Thread(target=self._serve_requests, daemon=True).start()

    def stop(self) -> None:
        """Make the service's thread terminate its workers and exit."""
        self._has_ended = True
        self.requests.put(Message({}))

    def handle_request(self, request: Message) -> Message:
        """Return the reply to `request`, or an error reply if handling it raises."""
        try:
            return self._dispatch_request(request)
        except Exception as error:  # No request may terminate the agent.
            return Message.from_error(error)

    def _serve_requests(self) -> None:
        while (request := self.requests.get()) and not self._has_ended:
            self.replies.put(self.handle_request(request))
            self._on_reply()
        for worker in self._workers.values():
            worker.close()

    def _dispatch_request(self, request: Message) -> Message:
        store = self._settings.store
        if request.fields.get("compiled") and not self._settings.allow_compiled:
            raise UnsupportedError(
                "the agent accepts machine code only if it is started with --allow-compiled"
            )
        match action := request.get_field("do", str):
            case "info":
                info = sensors.read_board_info(self._settings.allow_compiled, store.capacity)
                return Message({"info": dataclasses.asdict(info)})
            case "offer":
                digest, size = request.get_field("sha256", str), request.get_field("size", int)
                base_digest = request.get_field("base", str | None) or ""
                stored_bytes = store.reserve_model(digest, size)
                self._current_offer, self._base_digest = (digest, size), base_digest
                has_base = (
                    stored_bytes < size and base_digest != "" and store.has_model(base_digest)
                )
                return Message({"held": stored_bytes, "has_base": has_base})
            case "write":
                base_offset = request.get_field("base_offset", int | None)
                dictionary = (
                    b""
                    if base_offset is None
                    else store.read_range(self._base_digest, base_offset, DICTIONARY_BYTES)
                )
                offset = request.get_field("offset", int)
                chunk = request.decompress_body(CHUNK_BYTES, dictionary)
                return Message({"held": store.write_chunk(*self._current_offer, offset, chunk)})
            case "load":
                return self._load_model(request.get_field("model", int), request)
            case "close":
                self._close_model(request.get_field("model", int))
                return Message({})
            case "run" | "reset" | "cache" | "seed" | "bench" | "probe" | "fetch":
                return self._call_worker(request.get_field("model", int), request)
        raise UnsupportedError(f"the agent does not support the request {action!r}")

    def _load_model(self, model_id: int, request: Message) -> Message:
        """Start a worker for `model_id`, and load the stored model that `request` names into it."""
        path = self._settings.store.get_path(request.get_field("sha256", str))
        self._close_model(model_id)
        if len(self._workers) == MAX_MODELS:
            raise MemoryLimitError(f"the agent can load at most {MAX_MODELS} models: close one")
        self._workers[model_id] = self._start_worker()
        reply = self._call_worker(model_id, Message({**request.fields, "path": str(path)}))
        if "error" in reply.fields:
            self._close_model(model_id)
        return reply

    def _start_worker(self) -> SubprocessTransport:
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(
                str(Path(directory).absolute()) for directory in sys.path
            ),
            "EDGELITE_CACHE": "",  # A board that can compile must still write only to the store.
        }
        argv = [sys.executable, "-m", "lite_tools.agent.worker", *self._settings.modules]
        return SubprocessTransport(argv, env=environment, cwd=self._settings.store.directory)

    def _call_worker(self, model_id: int, request: Message) -> Message:
        """Forward `request` to the worker of `model_id`, and return its reply."""
        if (worker := self._workers.get(model_id)) is None:
            raise StateError(f"the model is not loaded: there is no worker for ID {model_id}")
        worker.write(request.encode())
        parser = MessageParser()
        try:
            while not self._has_ended:
                for reply in parser.feed(worker.read(0.1)):
                    return reply
        except TransportError:
            status, stderr_lines = worker.stop()
            self._close_model(model_id)
            raise CrashError("\n  ".join([_describe_exit_status(status), *stderr_lines])) from None
        raise StateError("the session has ended")

    def _close_model(self, model_id: int) -> None:
        if worker := self._workers.pop(model_id, None):
            worker.close()


def _describe_exit_status(status: int) -> str:
    """Return the error message for a worker that exited with `status`, negative for a signal."""
    if status == -signal.SIGKILL:
        return "the model's process was killed, most likely because the board ran out of memory"
    if status < 0:
        return f"the model's process crashed ({signal.strsignal(-status)})"
    return f"the model's process ended with status {status}"
