"""The base class of kernels that are not image-shaped: they address whole tensors of any rank.

The driver sees an image of one element, so it calls the kernel once for each work range, even if
a tensor is empty, and never pipelines it with another stage.
"""

from collections.abc import Sequence

from lite.ir.extent import Dim
from lite.ir.value import Value
from lite_targets.cpu.compiler.codegen.epilogue import Epilogue
from lite_targets.cpu.compiler.kernels.stage import Stage
from lite_targets.cpu.compiler.planning.views import View


class TensorStage(Stage):
    """A kernel that reads `inputs` and writes `outputs`, none of which may have a halo to fill.

    `temporaries` are views of workspace buffers, such as `Buffer(dtype, shape).make_view()`, that
    all threads share and that are live only during the stage. `scratch`, if a subclass sets it to
    `View.from_scratch_size(size)`, is private to each thread. Both may have a dynamic size.

    `emit_body` runs once for each work range, so it must write shared memory only in a loop from
    `call.emit_work_loop`. With no argument, that loop runs its body once, on one thread.
    """

    parallel_work: Dim = 0
    """The estimated number of lane operations, if the kernel divides them between threads."""

    def __init__(
        self, inputs: Sequence[View], outputs: Sequence[View], temporaries: Sequence[View] = ()
    ) -> None:
        self.inputs, self.outputs, self.temporaries = list(inputs), list(outputs), list(temporaries)
        first_element = outputs[0].replace_layout((1, 1, 1), (0, 0, 0))
        result = Value("", first_element.dtype, first_element.shape)
        super().__init__(Epilogue(None, [], {}, result, first_element))

    @property
    def input_views(self) -> list[View]:
        return [view.expand_to_image() for view in self.inputs]

    @property
    def views(self) -> list[View]:
        scratch = [self.scratch] if self.scratch else []
        return list(dict.fromkeys([*self.outputs, *self.inputs, *self.temporaries, *scratch]))

    @property
    def work(self) -> Dim:
        return self.parallel_work
