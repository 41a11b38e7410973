"""Chat token ids, sampling and greedy text agree with `transformers`."""

import numpy as np
import pytest
import torch
import transformers

import lite
from lite.tasks import TextGenerator
from lite.tasks.chat import ChatTemplate
from lite.tasks.sampling import Sampler, SamplingOptions
from lite.tasks.tokenizer import Tokenizer, compile_tokenizer
from lite_converter import convert
from support.harness.requirements import require_long_suite
from support.models.language_models import (
    BYTE_FALLBACK_JSON,
    BYTE_LEVEL_JSON,
    SMOLLM2,
    download_checkpoint,
)

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " Is 12345 < 2.5 |\n\n héllo 🙂 > [0]? "},
    {"role": "assistant", "content": "No."},
    {"role": "user", "content": "What is the capital of France?"},
]
# It has the constructs of Llama 3's, Qwen 3's and Gemma 3's templates.
TEMPLATE = """{{- bos_token }}
{%- set state = namespace(last_index=-1) %}
{%- for message in messages[::-1] if message.role == 'user' and message.content is string %}
    {%- set state.last_index = messages | length - 1 - loop.index0 %}{% break %}
{%- endfor %}
{%- if strftime_now is defined %}{{ strftime_now("%Y") }}{% endif %}
{% for tool in tools or [] %}
    {{ tool | tojson(indent=4) }}
{% endfor %}
{%- for message in messages %}
    {%- set content = message['content'].split('</think>')[-1].lstrip('\\n') %}
    {{- '<|start|>' + message.role + '\\n\\n' + content | trim + eos_token }}
    {%- if loop.index0 == state.last_index and add_generation_prompt %}<|start|>{% endif %}
{%- endfor %}
{%- if enable_thinking is defined and enable_thinking is false %}{{ '<think>\\n\\n</think>' }}
{%- endif %}"""


@pytest.mark.parametrize("json_text", [BYTE_LEVEL_JSON, BYTE_FALLBACK_JSON], ids=["bytes", "spm"])
def test_chat_template_matches_transformers(json_text):
    special_tokens = {"bos_token": "<|start|>", "eos_token": "<|end|>"}
    reference = transformers.PreTrainedTokenizerFast(
        tokenizer_object=compile_tokenizer(json_text), chat_template=TEMPLATE, **special_tokens
    )
    template = ChatTemplate(TEMPLATE, Tokenizer(json_text), special_tokens, 10_000)
    messages = [{"role": "assistant", "content": "<think>\nwhy\n</think>\n\nhello"}, *MESSAGES]
    variables = {"tools": [{"name": "is_a<b", "description": "é"}], "enable_thinking": False}
    assert template.encode(messages, variables) == reference.apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False, **variables
    )


@pytest.mark.parametrize("top_k", [0, 6])
def test_sampler_selects_same_tokens_as_transformers(top_k):
    logits = np.random.default_rng(0).normal(0, 2, 200).astype(np.float32)
    prompt_ids = np.argsort(logits)[None, -3:]
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(1.3),
            transformers.TemperatureLogitsWarper(0.8),
            transformers.TopKLogitsWarper(top_k or logits.size),
            transformers.TopPLogitsWarper(0.6),
            transformers.MinPLogitsWarper(0.05),
        ]
    )
    scores = processors(torch.tensor(prompt_ids), torch.tensor(logits[None]))
    options = SamplingOptions(0.8, top_k, 0.6, 0.05, 1.3)
    samplers = (Sampler(options, prompt_ids[0], seed) for seed in range(500))
    token_ids = {sampler.select_token(logits.copy()) for sampler in samplers}
    assert token_ids == {*np.flatnonzero(scores.isfinite())}


def test_smollm2_chat_matches_transformers(tmp_path):
    require_long_suite()
    directory = download_checkpoint(SMOLLM2)
    convert(directory, tmp_path / "model.lite", check=False)
    generator = TextGenerator(lite.load(tmp_path / "model.lite"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    inputs = tokenizer.apply_chat_template(
        MESSAGES, add_generation_prompt=True, return_tensors="pt"
    )
    assert generator.encode(MESSAGES) == inputs.input_ids[0].tolist()
    model = transformers.AutoModelForCausalLM.from_pretrained(directory, dtype=torch.float32)
    output = model.generate(**inputs, max_new_tokens=16, do_sample=False)
    expected = tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    assert "".join(generator.generate(MESSAGES, 16)) == expected
