"""The core's top level: its registers, and the state machine that executes commands."""

from amaranth import Cat, Const, Elaboratable, Module, Signal, Value
from amaranth.lib.data import StructLayout

from lite_targets.fpga.core.array import MacArray
from lite_targets.fpga.core.axi import WORD_BITS, Reader, RegisterPort, Writer
from lite_targets.fpga.device import ALIGNMENT, COMMAND, COMMAND_FIELDS
from lite_targets.fpga.registers import (
    COLUMNS,
    IDENTITY,
    MAX_DEPTH,
    SUM_WORDS,
    WORD_BYTES,
    Fault,
    Register,
)

_COMMAND_LAYOUT = StructLayout({name: 8 * COMMAND[name].itemsize for name in COMMAND_FIELDS})
_WRITABLE_REGISTERS = (Register.BASE, Register.SIZE, Register.COMMANDS, Register.COUNT)


class Core(Elaboratable):
    """For each command, loads the weights into the array and then streams the inputs through it."""

    def __init__(self) -> None:
        self.port, self.reader, self.writer = RegisterPort(), Reader(), Writer()
        self._registers = {
            register: Signal(32, name=register.name.lower()) for register in Register
        }
        self._registers[Register.IDENTITY] = Const(IDENTITY, 32)
        self._command = Signal(_COMMAND_LAYOUT, name="command")

    def elaborate(self, platform: object) -> Module:
        m, port, registers = Module(), self.port, self._registers
        m.submodules.port, m.submodules.reader, m.submodules.writer = port, self.reader, self.writer
        m.d.comb += port.values.eq(Cat(registers.values()))
        is_busy, is_enabled = registers[Register.CONTROL], Signal()
        with m.If(is_busy):
            m.d.sync += registers[Register.CYCLES].eq(registers[Register.CYCLES] + 1)
        with m.Elif(port.is_written):
            for register in _WRITABLE_REGISTERS:
                with m.If(port.index == register.value):
                    m.d.sync += registers[register].eq(port.data)
        with m.If(self.reader.failed | self.writer.failed):
            self._set_fault(m, Fault.BUS)
        is_control = port.is_written & (port.index == Register.CONTROL.value)
        with m.If(is_control):
            m.d.sync += is_enabled.eq(port.data[0])
        self._build_state_machine(m, is_control & port.data[0], is_enabled, self._build_datapath(m))
        return m

    def _set_fault(self, m: Module, fault: Fault) -> None:
        m.d.sync += self._registers[Register.FAULT].eq(fault.value)

    def _start_read(
        self, m: Module, address: Value, word_count: Value | int, next_state: str
    ) -> None:
        """Read `word_count` words at `address`, and enter `next_state` once the reader accepts."""
        reader, base = self.reader, self._registers[Register.BASE]
        m.d.comb += [
            reader.address.eq(base + address),
            reader.word_count.eq(word_count),
            reader.start.eq(1),
        ]
        with m.If(reader.is_idle):
            m.next = next_state

    def _build_state_machine(
        self, m: Module, start: Value, is_enabled: Value, is_streaming: Signal
    ) -> None:
        """Fetch, validate and execute commands from `start` on, while `is_enabled`."""
        registers, command = self._registers, self._command
        reader, writer, size = self.reader, self.writer, registers[Register.SIZE]
        pointer, remaining = Signal(32), Signal(32)
        word_count, input_words = command.depth[3:], Signal.like(reader.word_count)
        ends = [Signal(33) for _ in range(3)]
        m.d.sync += [
            input_words.eq(command.rows * word_count[:10]),
            ends[0].eq(command.inputs + input_words * WORD_BYTES),
            ends[1].eq(command.weights + command.depth * COLUMNS),
            ends[2].eq(command.sums + command.rows * (SUM_WORDS * WORD_BYTES)),
        ]
        with m.FSM() as fsm:
            with m.State("idle"), m.If(start):
                m.d.sync += [pointer.eq(registers[Register.COMMANDS])]
                m.d.sync += [remaining.eq(registers[Register.COUNT])]
                m.d.sync += [registers[Register.FAULT].eq(0), registers[Register.CYCLES].eq(0)]
                m.next = "dispatch"
            with m.State("dispatch"):
                m.next = "idle"
                with m.If(is_enabled & (remaining != 0) & (registers[Register.FAULT] == 0)):
                    with m.If(pointer & (COMMAND.itemsize - 1)):
                        self._set_fault(m, Fault.COMMAND)
                    with m.Elif((pointer | (COMMAND.itemsize - 1)) >= size):
                        self._set_fault(m, Fault.RANGE)
                    with m.Else():
                        m.next = "fetch"
            with m.State("fetch"):
                self._start_read(m, pointer, COMMAND.itemsize // WORD_BYTES, next_state="receive 0")
            for index, next_state in enumerate(("receive 1", "multiply sizes")):
                with m.State(f"receive {index}"), m.If(reader.has_data):
                    m.d.comb += reader.pop.eq(1)
                    m.d.sync += command.as_value().word_select(index, WORD_BITS).eq(reader.data)
                    m.next = next_state
            with m.State("multiply sizes"):
                m.d.sync += [pointer.eq(pointer + COMMAND.itemsize), remaining.eq(remaining - 1)]
                m.next = "add sizes"
            with m.State("add sizes"):
                m.next = "check"
            with m.State("check"):
                m.next = "idle"
                with m.If(registers[Register.FAULT] == 0):
                    with m.If(self._is_malformed()):
                        self._set_fault(m, Fault.COMMAND)
                    with m.Elif(Cat(end > size for end in ends).any()):
                        self._set_fault(m, Fault.RANGE)
                    with m.Else():
                        m.next = "request weights"
            with m.State("request weights"):
                m.d.comb += writer.start.eq(1)
                self._start_read(
                    m, command.weights, word_count * COLUMNS, next_state="request inputs"
                )
            with m.State("request inputs"):
                m.d.comb += is_streaming.eq(1)
                self._start_read(m, command.inputs, input_words, next_state="finish")
            with m.State("finish"):
                m.d.comb += is_streaming.eq(1)
                with m.If(writer.is_idle):
                    m.next = "dispatch"
        m.d.comb += [
            registers[Register.CONTROL].eq(~fsm.ongoing("idle")),
            writer.address.eq(registers[Register.BASE] + command.sums),
            writer.rows.eq(command.rows),
        ]

    def _is_malformed(self) -> Value:
        """Return whether the current command has an invalid size or alignment."""
        command = self._command
        return Cat(
            (command.inputs | command.weights | command.sums) & (ALIGNMENT - 1),
            command.depth & (WORD_BYTES - 1),
            command.rows == 0,
            command.depth == 0,
            command.depth > MAX_DEPTH,
        ).any()

    def _build_datapath(self, m: Module) -> Signal:
        """Connect the reader, the array and the writer, and return the signal that enables them."""
        reader, writer = self.reader, self.writer
        m.submodules.array = array = MacArray()
        is_streaming, last = Signal(), Signal.like(array.position)
        # One-hot select of the column whose weights are loading. Zero selects the inputs.
        loading = Signal(COLUMNS)
        m.d.sync += last.eq(self._command.depth[3:] - 1)
        m.d.comb += [
            array.word.eq(reader.data),
            array.is_last.eq(array.position == last),
            writer.reserve.eq(array.multiply & array.is_last),
            writer.push.eq(array.has_sums),
            writer.sums.eq(array.sums),
        ]
        with m.If(~is_streaming):
            m.d.sync += loading.eq(1)
        with m.Elif(reader.has_data & writer.has_capacity):
            m.d.comb += [
                reader.pop.eq(1),
                array.store.eq(loading),
                array.multiply.eq(loading == 0),
            ]
            m.d.sync += array.position.eq(array.position + 1)
            with m.If(array.is_last):
                m.d.sync += [array.position.eq(0), loading.eq(loading << 1)]
        return is_streaming
