"""`python -m lite_targets.fpga`: tools for device developers."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from lite.errors import LiteError, require_extra
from lite.system.files import open_atomic_write
from lite_targets.fpga import find_device
from lite_targets.fpga.conformance import ConformanceError, check_device
from lite_targets.fpga.registers import format_markdown_tables


def _run_conformance_checks(arguments: argparse.Namespace) -> None:
    device = find_device(arguments.device)
    results = check_device(device)
    for name, error_message in results.items():
        print(f"FAIL {name}: {error_message}" if error_message else f"ok   {name}")
    if any(results.values()):
        raise ConformanceError(f"the device {device.capabilities()} does not conform")
    print(f"the device {device.capabilities()} conforms")


def _export_verilog(arguments: argparse.Namespace) -> None:
    with require_extra("fpga", "exporting the core"):
        from lite_targets.fpga.core import generate_verilog
    with open_atomic_write(arguments.output) as stream:
        stream.write(generate_verilog().encode())


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv`, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m lite_targets.fpga")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    check = commands.add_parser("check", help="run the conformance suite on a device")
    check.add_argument("device", help="software, a path such as /dev/uio0, or an entry point")
    check.set_defaults(run=_run_conformance_checks)
    export = commands.add_parser("verilog", help="export the reference core")
    export.add_argument("-o", "--output", type=Path, required=True)
    export.set_defaults(run=_export_verilog)
    tables = commands.add_parser("registers", help="print the register map and command format")
    tables.set_defaults(run=lambda arguments: print(*format_markdown_tables(), sep="\n\n"))
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except LiteError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
