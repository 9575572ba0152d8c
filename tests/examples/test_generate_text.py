import pathlib

import click
import pytest

from examples import generate_text
from tests.support import hub_file

PROMPTS = [
    "Hello",
    "The compiler was",
    "In a distant future, when every chip had been emulated twice over and nobody could remember "
    "what hardware felt like, a young engineer opened her laptop and",
]


@pytest.mark.slow
def test_greedy_tokens_match_transformers_from_one_program():
    import torch
    import transformers

    paths = [hub_file(generate_text.MODEL, name) for name in generate_text.FILES]
    generate = generate_text.Generator(*paths)
    reference = transformers.GPT2LMHeadModel.from_pretrained(pathlib.Path(paths[0]).parent).eval()
    for prompt in PROMPTS:
        ids = torch.tensor([generate.tokenizer.encode(prompt).ids])
        want = reference.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=24, do_sample=False
        )
        assert generate(prompt, 24) == want[0, ids.shape[1] :].tolist()
    assert generate("", 0) == []
    assert generate.complete.cache_info().misses == 1
    with pytest.raises(click.UsageError, match="more than 256"):
        generate("Hello", 256)
