"""`ChatTemplate`: encoding messages so that only the template can produce a control token.

A template may trim, split and join the messages' text, so filtering that text is not sufficient.
Instead the template is rendered a second time, with the delimiters of all control tokens masked in
the messages. Each control token in that rendering is the template's own.
"""

import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lite.errors import InputError
from lite.tasks.template_process import render_template
from lite.tasks.tokenizer import Tokenizer

Messages = Sequence[Mapping[str, Any]]

_PRIVATE_USE_CODE_POINTS = range(0xF0000, 0x110000)
_PUNCTUATION = re.compile(r"[^\w\s]")


class ChatTemplate:
    """The Jinja template `source`. It may refer to `special_tokens`, such as `bos_token`."""

    def __init__(
        self, source: str, tokenizer: Tokenizer, special_tokens: Mapping[str, Any], max_length: int
    ) -> None:
        self._source, self._tokenizer, self._max_length = source, tokenizer, max_length
        self._defaults = {"tools": None, "documents": None, "add_generation_prompt": True}
        self._defaults |= special_tokens
        # The first and the last punctuation mark of a token, or all of a token that has none.
        delimiters = set()
        for token in tokenizer.control_tokens.values():
            marks = _PUNCTUATION.findall(token) or [token]
            delimiters |= {marks[0], marks[-1]}
        self._delimiter_pattern = re.compile("|".join(map(re.escape, sorted(delimiters))) or "(?!)")
        self._delimiter_characters = sorted({*"".join(delimiters)})

    def encode(self, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
        """Return the token ids of `messages`, and of the start of the assistant's reply."""
        _check_messages(messages)
        variables = _map_strings({**variables, "messages": messages}, str.__str__)
        serialized = json.dumps(variables, ensure_ascii=False)
        check_text_length(serialized, self._max_length)
        text = self._render(variables)
        token_ids = self._tokenizer.encode(text, trusted_text=text)
        masks = self._select_masks(serialized + text + self._source)

        def mask_delimiters(string: str) -> str:
            return self._delimiter_pattern.sub(lambda match: match[0].translate(masks), string)

        if (masked_variables := _map_strings(variables, mask_delimiters)) == variables:
            return token_ids
        masked_text = self._render(masked_variables)
        restored_text = masked_text.translate({mask: code for code, mask in masks.items()})
        safe_ids = self._tokenizer.encode(restored_text, trusted_text=masked_text)
        # The texts differ if the template looks for delimiters, as Qwen 3's does to remove earlier
        # reasoning. The first is then correct, unless the messages have added a control token.
        is_clean = self._list_control_ids(token_ids) == self._list_control_ids(safe_ids)
        return token_ids if is_clean else safe_ids

    def _render(self, variables: dict[str, Any]) -> str:
        text = render_template(self._source, self._defaults | variables, self._max_length)
        check_text_length(text, self._max_length)
        return text

    def _select_masks(self, text: str) -> dict[int, int]:
        """Return a translation of the delimiters' characters to some that `text` lacks."""
        unused = itertools.filterfalse({*map(ord, {*text})}.__contains__, _PRIVATE_USE_CODE_POINTS)
        masks = dict(zip(map(ord, self._delimiter_characters), unused, strict=False))
        if len(masks) < len(self._delimiter_characters):
            raise InputError("the messages must not use all private-use characters of Unicode")
        return masks

    def _list_control_ids(self, token_ids: list[int]) -> list[int]:
        return [*filter(self._tokenizer.control_tokens.__contains__, token_ids)]


def check_text_length(text: str, max_length: int) -> None:
    """Raise `InputError` if `text` is too long to be worth tokenizing."""
    if len(text) > max_length:
        raise InputError(
            f"the prompt has more than {max_length:,} characters, which exceeds the context length"
        )


def _check_messages(messages: Messages) -> None:
    for index, message in enumerate(messages):
        if not (
            isinstance(message, Mapping)
            and isinstance(message.get("role"), str)
            and (isinstance(message.get("content"), str | list) or "tool_calls" in message)
        ):
            raise InputError(
                f"message {index} must be a dict with a 'role' and a 'content' string, "
                f"got {message!r:.100}"
            )


def _map_strings(value: Any, function: Callable[[str], str]) -> Any:
    """Return the JSON `value` with `function` applied to each string and key."""
    if isinstance(value, str):
        return function(value)
    if isinstance(value, Mapping):
        return {function(str(key)): _map_strings(item, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(item, function) for item in value]
    if not isinstance(value, int | float | None):
        raise InputError(f"messages must contain only JSON values, got a {type(value).__name__}")
    return value
