"""`lite generate`: continuing a prompt, or chatting, with a language model."""

import argparse
import dataclasses
import sys
from contextlib import suppress

from lite import InputError
from lite.tasks.sampling import SamplingOptions
from lite.tasks.text import Generation, Prompt, TextGenerator
from lite_tools.commands.options import add_model_options, add_opencl_options, open_model
from lite_tools.terminal import escape_prose, print_note

_SAMPLING_OPTIONS = [field.name for field in dataclasses.fields(SamplingOptions)]
_RESET_COMMAND = "/reset"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser, threads="auto")
    parser.add_argument(
        "prompt", nargs="?", metavar="PROMPT",
        help="or - to read it from standard input; without one, each input line is a chat message",
    )  # fmt: skip
    exclusive = parser.add_mutually_exclusive_group()
    exclusive.add_argument("--system", metavar="TEXT", help="the system message")
    exclusive.add_argument(
        "--raw", action="store_true", help="continue the prompt, without the chat template"
    )
    parser.add_argument(
        "--max-token-count", type=int, default=1024, metavar="N", help="of a reply (default: 1024)"
    )
    parser.add_argument(
        "--stop", action="append", default=[], metavar="TEXT", help="end a reply before this text"
    )
    sampling = parser.add_argument_group("sampling, by default as the model specifies")
    sampling.add_argument("--temperature", type=float, metavar="T", help="0 is greedy decoding")
    sampling.add_argument("--top-k", type=int, metavar="K", help="0 keeps all tokens")
    sampling.add_argument("--top-p", type=float, metavar="P", help="1 keeps all tokens")
    sampling.add_argument("--min-p", type=float, metavar="P", help="0 keeps all tokens")
    sampling.add_argument("--repetition-penalty", type=float, metavar="X", help="1 is no penalty")
    sampling.add_argument("--seed", type=int, metavar="N", help="for repeatable results")
    add_opencl_options(parser)


def run(arguments: argparse.Namespace) -> None:
    """Print the reply to the prompt in `arguments`, or to each line of standard input."""
    if arguments.raw and arguments.prompt is None:
        raise InputError("--raw needs a prompt")
    with open_model(arguments) as predictor:
        generator = TextGenerator(predictor)
        if not generator.has_chat_template and (arguments.prompt is None or arguments.system):
            raise InputError("the model has no chat template: give a prompt, and no --system")
        history = [{"role": "system", "content": arguments.system}] if arguments.system else []
        if arguments.prompt is None:
            _start_generation(generator, [0], arguments)  # This validates the options.
            _run_chat(generator, history, arguments)
            return
        prompt = _read_input(is_line=False) if arguments.prompt == "-" else arguments.prompt
        if generator.has_chat_template and not arguments.raw:
            prompt = [*history, {"role": "user", "content": prompt}]
        _print_reply(generator, prompt, arguments, [])


def _read_input(is_line: bool) -> str:
    """Return a line or the rest of standard input, without a byte order mark or CRLF."""
    try:
        text = sys.stdin.readline() if is_line else sys.stdin.read()
    except UnicodeDecodeError as error:
        raise InputError(f"standard input is not valid text: {error}") from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _run_chat(
    generator: TextGenerator, initial_messages: list[dict[str, str]], arguments: argparse.Namespace
) -> None:
    """Reply to each input line. In a terminal, Ctrl-C and a rejected message end only one turn."""
    is_interactive, messages = sys.stdin.isatty(), initial_messages
    if is_interactive:
        print_note(f"{_RESET_COMMAND} starts a new chat, Ctrl-C ends a reply, and Ctrl-D exits")
        with suppress(ImportError):  # Windows has its own line editing.
            import readline  # noqa: F401
    while True:
        try:
            line = input("> ") if is_interactive else _read_input(is_line=True) or None
        except EOFError:
            line = None
        if line is None:
            return
        if line.strip() == _RESET_COMMAND:
            messages = initial_messages
        elif line.strip():
            prompt = [*messages, {"role": "user", "content": line.removesuffix("\n")}]
            pieces: list[str] = []
            try:
                _print_reply(generator, prompt, arguments, pieces)
            except (InputError, KeyboardInterrupt) as error:
                if not is_interactive:
                    raise
                if isinstance(error, InputError):
                    print_note(f"{error}; {_RESET_COMMAND} starts a new chat")
                if not pieces:
                    continue
            messages = [*prompt, {"role": "assistant", "content": "".join(pieces)}]


def _start_generation(
    generator: TextGenerator, prompt: Prompt, arguments: argparse.Namespace
) -> Generation:
    options = {name: getattr(arguments, name) for name in (*_SAMPLING_OPTIONS, "seed", "stop")}
    return generator.generate(prompt, arguments.max_token_count, **options)


def _print_reply(
    generator: TextGenerator, prompt: Prompt, arguments: argparse.Namespace, pieces: list[str]
) -> None:
    """Print the reply to `prompt`, and append it to `pieces`, which outlast an interrupt."""
    generation = _start_generation(generator, prompt, arguments)
    try:
        for piece in generation:
            pieces.append(piece)
            print(escape_prose(piece), end="", flush=True)
    finally:
        print(flush=True)
    if generation.finish_reason == "context_length":
        print_note(f"the reply ends at the context length of {generator.context_length:,} tokens")
    elif generation.finish_reason == "max_token_count":
        print_note(f"the reply ends at --max-token-count {arguments.max_token_count}")
    print(_format_statistics(generation), file=sys.stderr)


def _format_statistics(generation: Generation) -> str:
    rate = generation.tokens_per_second  # It excludes the first token.
    return (
        f"prompt: {generation.prompt_token_count} tokens ({generation.reused_token_count} cached), "
        f"{generation.prompt_tokens_per_second:.1f} tokens/s; "
        f"reply: {len(generation.token_ids)} tokens" + (f", {rate:.1f} tokens/s" if rate else "")
    )
