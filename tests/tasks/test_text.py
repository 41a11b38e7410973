"""`TextGenerator` and `lite generate`, on tiny decoders."""

import io
import json

import numpy as np
import pytest

import lite
from lite.format import serialize_model
from lite.tasks import TextGenerator, prefix_cache
from lite_targets.numpy import NumpyTarget
from lite_tools import cli
from support.models.language_models import END_ID, make_decoder, make_script

HELLO = [{"role": "user", "content": "hello"}]
PROMPT = "one two three"


def make_predictor(*arguments, **options):
    return lite.Predictor(NumpyTarget().compile(make_decoder(*arguments, **options)))


def generate_ids(generator, prompt, max_token_count=8, **options):
    generation = generator.generate(prompt, max_token_count, **options)
    list(generation)
    return generation.token_ids


def record_run_lengths(predictor):
    lengths, run = [], predictor.run
    predictor.run = lambda token_ids: lengths.append(token_ids.size) or run(token_ids)
    return lengths


def test_generate_matches_greedy_loop_without_cache_reuse(tmp_path, target):
    (path := tmp_path / "model.lite").write_bytes(serialize_model(make_decoder()))
    with lite.load(path, target) as predictor:
        generator = TextGenerator(predictor)
        token_ids, actual = generator.encode(HELLO), generate_ids(generator, HELLO)
        for _ in range(8):
            predictor.reset_state()
            token_ids.append(int(predictor.run(np.array([token_ids]))[0].argmax()))
    assert actual == token_ids[-8:]


@pytest.mark.parametrize(
    ("options", "expected", "finish_reason"),
    [
        ({}, ["hello", " ", "é", "🙂", "!"], "stop"),
        ({"stop": "🙂!"}, ["hello", " ", "é"], "stop"),
        ({"stop": ["lo é", "x"]}, ["hel"], "stop"),
        ({"stop": "!?"}, ["hello", " ", "é", "🙂", "!"], "stop"),
        ({"stop_token_ids": make_script(" ")[:1]}, ["hello"], "stop"),
        ({"max_token_count": 3}, ["hello", " ", "\ufffd"], "max_token_count"),
        ({"max_token_count": 0}, [], "max_token_count"),
    ],
)
def test_generate_streams_whole_characters_until_stop(options, expected, finish_reason):
    generator = TextGenerator(make_predictor(script=make_script("hello é🙂!")))
    generation = generator.generate("a", **options)
    assert (list(generation), generation.finish_reason) == (expected, finish_reason)


def test_generate_ends_at_context_length():
    generator = TextGenerator(make_predictor(8))
    generation = generator.generate("abc", None)
    list(generation)
    assert (len(generation.token_ids), generation.finish_reason) == (5, "context_length")
    assert generation.tokens_per_second > 0 < generation.prompt_tokens_per_second
    with pytest.raises(lite.InputError, match="context length of 8, got 8"):
        generator.generate("a" * 8)
    with pytest.raises(lite.InputError, match="more than 256 characters"):
        generator.generate("a" * 10**6)


def test_generate_uses_seed_and_model_defaults():
    generator = TextGenerator(make_predictor(sampling=json.dumps({"temperature": 5})))
    first, second, third = (generate_ids(generator, PROMPT, seed=seed) for seed in (1, 2, 1))
    greedy = generate_ids(TextGenerator(make_predictor()), PROMPT)
    assert greedy != first == third != second
    assert generate_ids(generator, PROMPT, temperature=0) == greedy


def test_generate_runs_only_new_tokens_in_chunks(monkeypatch):
    monkeypatch.setattr(prefix_cache, "MAX_CHUNK_LENGTH", 4)
    generator = TextGenerator(predictor := make_predictor())
    lengths = record_run_lengths(predictor)
    for prompt in ("0123456789", "0123456789", "01234ab", "01"):
        expected = generate_ids(TextGenerator(make_predictor()), prompt, 2)
        assert generate_ids(generator, prompt, 2) == expected
    assert lengths == [4, 4, 2, 1, *(1, 1), *(2, 1), *(1, 1)]


def replace_cached_tokens(predictor):
    length = predictor.get_cache_length()
    predictor.truncate_cache(1)
    predictor.run(np.full((1, length - 1), 7))


@pytest.mark.parametrize(
    "use_predictor",
    [
        lambda predictor: predictor.run(np.array([[5, 6]])),
        lambda predictor: predictor.reset_state(),
        lambda predictor: generate_ids(TextGenerator(predictor), "another prompt"),
        replace_cached_tokens,
    ],
)
def test_generate_is_unaffected_by_other_use_of_predictor(use_predictor):
    generator = TextGenerator(predictor := make_predictor())
    expected = generate_ids(generator, PROMPT)
    use_predictor(predictor)
    for _ in (generation := generator.generate(PROMPT, 8)):
        use_predictor(predictor)
    assert generation.token_ids == expected


@pytest.mark.parametrize("is_after_run", [False, True])
def test_generate_reuses_prefix_after_interrupt(is_after_run):
    generator = TextGenerator(predictor := make_predictor())
    expected = generate_ids(TextGenerator(make_predictor()), PROMPT + " four")
    next(generator.generate(PROMPT))  # This generation is abandoned.
    run = predictor.run

    def raise_interrupt(token_ids):
        if is_after_run:
            run(token_ids)
        raise KeyboardInterrupt

    predictor.run = raise_interrupt
    with pytest.raises(KeyboardInterrupt):
        next(generator.generate(PROMPT + " five"))
    predictor.run = run
    list(generation := generator.generate(PROMPT + " four", 8))
    assert (generation.token_ids, generation.reused_token_count) == (expected, len(PROMPT))


def test_generate_detects_concurrent_use_of_predictor():
    generator = TextGenerator(predictor := make_predictor())
    run = predictor.run
    predictor.run = lambda token_ids: run(np.array([[5]])) and run(token_ids)
    with pytest.raises(lite.StateError, match="another thread"):
        next(generator.generate(PROMPT))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": ""}, "at least 1 token"),
        ({"prompt": b"hello"}, "prompt must be"),
        ({"prompt": HELLO[0]}, "prompt must be"),
        ({"prompt": ["hello"]}, "message 0 must be"),
        ({"prompt": [1, 288]}, r"token id must be an integer in \[0, 287\]"),
        ({"max_token_count": -1}, "max_token_count must be"),
        ({"temperature": float("nan")}, "temperature must be"),
        ({"top_k": 0.5}, "top_k must be an integer"),
        ({"top_p": 2}, "top_p must be"),
        ({"seed": -1}, "seed must be"),
        ({"stop": [""]}, "stop must be"),
    ],
)
def test_generate_rejects_invalid_arguments_before_iteration(options, message):
    with pytest.raises(lite.InputError, match=message):
        TextGenerator(make_predictor()).generate(**{"prompt": "a", **options})


@pytest.mark.parametrize(
    "metadata",
    [
        {"context_length": "1e9"},
        {"stop_token_ids": "[[1]]"},
        {"sampling": '{"top_p": "a"}'},
        {"special_tokens": "[1]"},
    ],
    ids=str,
)
def test_generator_rejects_invalid_metadata(metadata):
    predictor = make_predictor()
    predictor.metadata |= metadata
    with pytest.raises(lite.MalformedModelError, match=next(iter(metadata))):
        TextGenerator(predictor).generate(HELLO)


@pytest.fixture
def run_command(tmp_path, capsys, monkeypatch):
    def run_generate(graph, *arguments, stdin="", expected_status=0):
        (path := tmp_path / "model.lite").write_bytes(serialize_model(graph))
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin))
        assert cli.main(["generate", str(path), "--target=numpy", *arguments]) == expected_status
        return capsys.readouterr()

    return run_generate


def test_generate_command_escapes_control_codes(run_command):
    graph = make_decoder(script=make_script("a\x1b[2J\r\x9b\u202e\n\tb\u200d"))
    output = run_command(graph, "-", "--raw", stdin="\ufeffa")
    assert output.out == "a\\x1b[2J\\r\\x9b\\u202e\n\tb\u200d\n"
    assert "tokens/s" in output.err


def test_generate_command_chats_with_history(run_command):
    prompt_token_count = len(TextGenerator(make_predictor()).encode(HELLO))
    script = make_script("one", prompt_token_count)
    script += make_script("two", prompt_token_count + 1)
    output = run_command(make_decoder(script=script), stdin="hello\r\n\nhello\n/reset\nhello")
    assert output.out == "one\ntwo\none\n"
    assert f"({prompt_token_count + 3} cached)" in output.err


def test_generate_command_reports_limits(run_command):
    assert "context length of 8 tokens" in run_command(make_decoder(8), "a", "--raw").err
    assert "--max-token-count 2" in run_command(make_decoder(), "a", "--max-token-count=2").err
    assert "top_p must be" in run_command(make_decoder(), "--top-p=2", expected_status=1).err
    graph = make_decoder(script=[END_ID], chat_template="")
    assert run_command(graph, "a").out == "\n"
    assert "no chat template" in run_command(graph, expected_status=1).err
    graph = make_decoder(task="speech-recognition")
    assert "needs a language model" in run_command(graph, "a", expected_status=1).err
