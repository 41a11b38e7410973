"""The public C interface, from which the header and the generated functions both derive.

`docs/reference/c-api.md` documents it. Any change that is not an appended status or element type
needs a higher `ABI_VERSION`, because the headers of all models in a program share these types.
"""

import re
from typing import NamedTuple

from lite.limits import MAX_RANK
from lite_targets.cpu.board_protocol import STATUS_ERRORS
from lite_targets.cpu.compiler.library.structs import Field, Struct

ABI_VERSION = 2
OK = 0
STATUS_CODES = {x.__name__: code for code, x in enumerate(STATUS_ERRORS, start=1)}
"""The status of each error class, by the name of the class."""
STATUS_NAMES = [
    "LITE_OK",
    *("LITE" + re.sub("([A-Z])", r"_\1", name).upper() for name in STATUS_CODES),
]
DTYPE_NAMES = [
    *("float32", "float16", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64", "bool"),
]
"""NumPy's name for each value of `lite_dtype`."""

OPTIONS = Struct(
    "The options of a predictor. Zero means the default.",
    arena=Field("void *", "The caller's memory for the whole predictor; by default, the heap."),
    arena_bytes=Field("size_t", "The size of `arena`."),
    thread_count=Field("size_t", "The most threads that a run uses; by default 1."),
    memory_limit=Field("size_t", "The most bytes that the predictor may use."),
    error_buffer=Field("char *", "It receives the message if lite_create_predictor fails."),
    error_buffer_bytes=Field("size_t", "The size of `error_buffer`."),
)
TENSOR = Struct(
    "An input or an output. Quantized values mean (value - zero_point) * scale.",
    name="const char *",
    data=Field("void *", "The elements, contiguous and in row-major order."),
    byte_count="size_t",
    dtype="lite_dtype",
    rank="uint16_t",
    lod_level=Field("uint16_t", "The number of levels of sequence offsets."),
    dims=Field("int64_t", length=MAX_RANK),
    scale=Field("float", "It is 0 unless the tensor has exactly one scale."),
    zero_point="int32_t",
    scale_count=Field("size_t", "0, 1, or the size of `quantized_axis`."),
    scales="const float *",
    zero_points="const int32_t *",
    quantized_axis=Field("int32_t", "It is -1 unless there are several scales."),
)
MODEL_INFO = Struct(
    "The properties of a model.",
    name="const char *",
    cpu_name=Field("const char *", "The CPU whose code this machine runs, or NULL if it has none."),
    input_count="size_t",
    output_count="size_t",
    label_count="size_t",
    metadata_count="size_t",
    arena_bytes=Field("size_t", "The header's constant ..._ARENA_BYTES."),
    arena_bytes_per_thread=Field("size_t", "The header's constant ..._ARENA_BYTES_PER_THREAD."),
)
TOKEN = Struct(
    "An entry of a language model's vocabulary.",
    text=Field("const char *", "UTF-8, which may start or end inside a character."),
    byte_count=Field("size_t", "The size of `text`, without its final NUL."),
    is_stop=Field("int32_t", "Whether the token ends the generated text."),
)
STRUCTS = {
    "lite_options": OPTIONS,
    "lite_tensor": TENSOR,
    "lite_model_info": MODEL_INFO,
    "lite_token": TOKEN,
}

MODEL, PREDICTOR = "model", "predictor"


class Function(NamedTuple):
    """A function `lite_NAME`, whose first parameter is its `receiver`, a model or a predictor.

    The exported `MODEL_NAME` has no model parameter.
    """

    receiver: str | None
    comment: str
    parameters: dict[str, str]
    """The C type of each other parameter."""
    result_type: str = "lite_status"

    @property
    def exported_parameters(self) -> dict[str, str]:
        receiver = {PREDICTOR: "lite_predictor *"} if self.receiver == PREDICTOR else {}
        return receiver | self.parameters


def _declare(receiver: str | None, comment: str, **parameters: str) -> Function:
    return Function(receiver, comment, parameters)


_TEXT, _TEXT_RESULT = "const char *", "const char **"
_INDEX_AND_TENSOR = {"index": "size_t", "tensor": "lite_tensor *"}
_NAME_AND_INDEX = {"name": _TEXT, "index": "size_t *"}

FUNCTIONS = {
    "get_model_info": _declare(MODEL, "Describe the model.", info="lite_model_info *"),
    "get_input_spec": _declare(
        MODEL, "Describe an input, with no data and -1 for a dynamic size.", **_INDEX_AND_TENSOR
    ),
    "get_output_spec": _declare(
        MODEL, "Describe an output, with no data and -1 for a dynamic size.", **_INDEX_AND_TENSOR
    ),
    "get_label": _declare(MODEL, "Get the name of a class.", index="size_t", label=_TEXT_RESULT),
    "get_token": _declare(MODEL, "Describe a token.", token_id="size_t", token="lite_token *"),
    "get_metadata": _declare(
        MODEL, "Get an entry of the metadata.", index="size_t", key=_TEXT_RESULT, value=_TEXT_RESULT
    ),
    "find_metadata": _declare(MODEL, "Get the value of `key`.", key=_TEXT, value=_TEXT_RESULT),
    "create_predictor": _declare(
        MODEL,
        "Create a predictor, which shares the weights with all others. `options` may be NULL.",
        options="const lite_options *",
        predictor="lite_predictor **",
    ),
    "destroy_predictor": _declare(PREDICTOR, "Stop the threads, and free the memory."),
    "find_input": _declare(PREDICTOR, "Get the index of the input `name`.", **_NAME_AND_INDEX),
    "find_output": _declare(PREDICTOR, "Get the index of the output `name`.", **_NAME_AND_INDEX),
    "get_input": _declare(
        PREDICTOR, "Get an input. Its data stays valid until it is resized.", **_INDEX_AND_TENSOR
    ),
    "get_output": _declare(
        PREDICTOR,
        "Get an output. If its shape is dynamic, get it again after each run.",
        **_INDEX_AND_TENSOR,
    ),
    "resize_input": _declare(
        PREDICTOR,
        "Set the shape of an input.",
        index="size_t",
        dims="const int64_t *",
        rank="size_t",
    ),
    "bind_input": _declare(
        PREDICTOR,
        "Make runs read an input from `data`. NULL and 0 restore the predictor's own memory.",
        index="size_t",
        data="const void *",
        byte_count="size_t",
    ),
    "bind_output": _declare(
        PREDICTOR,
        "Make runs write an output to `data`. NULL and 0 restore the predictor's own memory.",
        index="size_t",
        data="void *",
        byte_count="size_t",
    ),
    "set_frame": _declare(
        PREDICTOR,
        "Set a uint8 image input. `pixels` must stay valid until the run has ended.",
        index="size_t",
        pixels="const void *",
        height="size_t",
        width="size_t",
        row_stride_bytes="size_t",
    ),
    "set_input_lod": _declare(
        PREDICTOR,
        "Copy one level of an input's sequence offsets. NULL and 0 restore a single sequence.",
        index="size_t",
        level="size_t",
        offsets="const int32_t *",
        offset_count="size_t",
    ),
    "get_output_lod": _declare(
        PREDICTOR,
        "Get one level of the sequence offsets that an output inherits.",
        index="size_t",
        level="size_t",
        offsets="const int32_t **",
        offset_count="size_t *",
    ),
    "run": _declare(PREDICTOR, "Compute the outputs. A run that fails leaves the state unchanged."),
    "reset_state": _declare(PREDICTOR, "Restore the initial values of the persistent tensors."),
    "get_cache_length": _declare(
        PREDICTOR, "Get the number of tokens in the attention cache.", length="size_t *"
    ),
    "truncate_cache": _declare(
        PREDICTOR, "Keep only the first `length` tokens in the attention cache.", length="size_t"
    ),
    "set_seed": _declare(PREDICTOR, "Restart the model's random numbers.", seed="uint64_t"),
    "get_arena_bytes": _declare(
        PREDICTOR,
        "Get the arena size that the current shapes, and the runs with them, require.",
        byte_count="size_t *",
    ),
    "get_error_message": Function(PREDICTOR, "Return the message of the last error.", {}, _TEXT),
    "get_status_name": Function(
        None, 'Return a name such as "LITE_OK".', {"status": "lite_status"}, _TEXT
    ),
}
DESCRIPTOR_FUNCTIONS = [name for name, function in FUNCTIONS.items() if function.receiver]
"""The members of `lite_model`, in order."""
UNKNOWN_STATUS_NAME = "an unknown status"
INVALID_PREDICTOR_MESSAGE = "predictor must be a live predictor of this model"
