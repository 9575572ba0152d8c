import pathlib

import pytest

from examples import chat
from tests.support import hub_file


@pytest.mark.slow
def test_greedy_tokens_match_transformers_from_two_programs():
    import torch
    import transformers

    paths = [hub_file(chat.MODEL, name) for name in chat.FILES]
    ours, folder = chat.Chat(*paths), pathlib.Path(paths[0]).parent
    reference = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    for question in [
        "Why is the sky blue?",
        "Name three rivers of Europe, and say where each ends.",
    ]:
        ids = torch.tensor([ours.tokenizer.encode(chat.TEMPLATE.format(question)).ids])
        want = reference.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=24, do_sample=False
        )
        assert [*ours.answer(question, 24)] == want[0, ids.shape[1] :].tolist()
    assert ours.step.cache_info().misses == 2
