"""Says whether a Hugging Face text encoder is fit for an Ascend 310P3, in float16 through ATC.

    python examples/go_or_no_go.py sentence-transformers/all-MiniLM-L6-v2

It needs `pip install '.[torch]'`.
"""

import sys

from transformers import AutoModel, AutoTokenizer

import npujit

model, tokenizer = (auto.from_pretrained(sys.argv[1]) for auto in (AutoModel, AutoTokenizer))
inputs = tokenizer(["Will it run on the chip?", "And how well?"], padding=True, return_tensors="pt")
policy = npujit.Policy("force_fp16", soc_version="Ascend310P3", toolchain="atc")
report = npujit.precision_report(model, **inputs, policy=policy, padding_from="attention_mask")
print(report.verdict, report.check.summary(), sep="\n")
print("Go" if report.ok and report.check.ok else "No go")
