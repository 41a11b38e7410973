"""The multiply-accumulate array, which multiplies an input word by each column's weight word."""

# Amaranth declares ports by annotations that are not types.
# mypy: disable-error-code="valid-type"

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import Component, In, Out

from lite_targets.fpga.core.axi import WORD_BITS
from lite_targets.fpga.registers import COLUMNS, MAX_DEPTH, WORD_BYTES

_MAX_DEPTH_WORDS = MAX_DEPTH // WORD_BYTES


class MacArray(Component):
    """`word` is a column's weights or a row's inputs at `position` on the depth axis.

    A row's sums are valid five cycles after its last word. The pipeline never stalls.
    """

    word: In(WORD_BITS)
    position: In(range(_MAX_DEPTH_WORDS))
    store: In(COLUMNS)
    multiply: In(1)
    is_last: In(1)
    sums: Out(32 * COLUMNS)
    has_sums: Out(1)

    def elaborate(self, platform: object) -> Module:
        m = Module()

        def add_delay(value: Value, cycles: int = 1) -> Value:
            """Return `value` delayed by `cycles` pipeline registers."""
            register = Signal(value.shape(), reset_less=len(value) > 1)
            m.d.sync += register.eq(value)
            return register if cycles == 1 else add_delay(register, cycles - 1)

        inputs = _split_signed_bytes(add_delay(self.word, 2))
        is_valid, is_first = add_delay(self.multiply, 4), add_delay(self.position == 0, 4)
        accumulators = [Signal(signed(32), reset_less=True) for _ in range(COLUMNS)]
        for column, accumulator in enumerate(accumulators):
            m.submodules[f"weights{column}"] = bank = Memory(
                shape=WORD_BITS, depth=_MAX_DEPTH_WORDS, init=[]
            )
            write, read = bank.write_port(), bank.read_port()
            m.d.comb += [
                write.addr.eq(self.position),
                write.data.eq(self.word),
                write.en.eq(self.store[column]),
                read.addr.eq(self.position),
                read.en.eq(~self.store[column]),
            ]
            weights = _split_signed_bytes(add_delay(read.data))
            products = [add_delay(x * w) for x, w in zip(inputs, weights, strict=True)]
            partial_sums = [add_delay(_build_adder_tree(products[start::2])) for start in (0, 1)]
            with m.If(is_valid):
                m.d.sync += accumulator.eq(
                    Mux(is_first, 0, accumulator) + _build_adder_tree(partial_sums)
                )
        m.d.comb += [
            self.sums.eq(Cat(accumulators)),
            self.has_sums.eq(add_delay(self.multiply & self.is_last, 5)),
        ]
        return m


def _split_signed_bytes(word: Value) -> list[Value]:
    return [word.word_select(index, 8).as_signed() for index in range(WORD_BYTES)]


def _build_adder_tree(terms: list[Value]) -> Value:
    return (
        terms[0]
        if len(terms) == 1
        else _build_adder_tree(terms[::2]) + _build_adder_tree(terms[1::2])
    )
