"""Real ONNX models for the slow tests and the benchmarks.

    python -m tools.onnx_models [NAME ...]

prints where each is. Those that Hugging Face does not have as ONNX are exported once, with a
dynamic batch and length, into the user's cache folder. That needs the `reference` extra.
"""

from __future__ import annotations

import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs


class Export(NamedTuple):
    repository: str | None  # With None, the weights are random, which serves for timing.
    model_class: str  # of transformers
    legacy_opset: int | None = None  # for PyTorch's TorchScript exporter, which spells more out
    has_cache: bool = (
        False  # It takes the keys and values of earlier tokens, and returns them longer.
    )


DOWNLOADS = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}
EXPORTS = {
    "resnet-50": Export("microsoft/resnet-50", "ResNetForImageClassification"),
    "mobilenet-v2": Export(None, "MobileNetV2ForImageClassification", legacy_opset=17),
    "vit-base": Export("google/vit-base-patch16-224", "ViTForImageClassification", legacy_opset=17),
    "distilgpt2": Export("distilbert/distilgpt2", "GPT2LMHeadModel"),
    "distilgpt2-legacy": Export("distilbert/distilgpt2", "GPT2LMHeadModel", legacy_opset=14),
    "t5-small": Export("google-t5/t5-small", "T5EncoderModel"),
    "smollm2": Export("HuggingFaceTB/SmolLM2-135M-Instruct", "LlamaForCausalLM", 17, True),
}


def model_path(name: str) -> Path:
    if name in DOWNLOADS:
        import huggingface_hub

        return Path(huggingface_hub.hf_hub_download(*DOWNLOADS[name]))
    folder = platformdirs.user_cache_path("npujit-exports", ensure_exists=True) / name
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch, name)).mkdir()
            export = EXPORTS[name]
            (_export_decoder if export.has_cache else _export)(export, draft / "model.onnx")
            with contextlib.suppress(OSError):  # another process was quicker
                draft.rename(folder)
    return folder / "model.onnx"


def _export(export: Export, path: Path) -> None:
    import torch
    import transformers

    model_class = getattr(transformers, export.model_class)
    if export.repository:
        model = model_class.from_pretrained(export.repository, dtype=torch.float32)
    else:
        torch.manual_seed(0)
        model = model_class(model_class.config_class())
        model(torch.randn(2, 3, 224, 224))  # The batch norms learn to keep values near 1.
    model.config.use_cache = False
    for part in model.children():  # T5's encoder keeps a configuration of its own
        getattr(part, "config", model.config).use_cache = False
    if model.main_input_name == "pixel_values":
        examples, axes = {"pixel_values": torch.zeros(2, 3, 224, 224)}, {0: "batch"}
    else:
        ids = torch.arange(18).reshape(2, 9)
        examples = {"input_ids": ids, "attention_mask": (ids < 15).long()}
        axes = {0: "batch", 1: "length"}

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(examples, inputs, strict=True)))[0]

    options: dict[str, Any] = (
        {"dynamo": False, "dynamic_axes": dict.fromkeys(examples, axes)}
        if export.legacy_opset
        else {"dynamic_shapes": ((axes,) * len(examples),)}
    )
    with torch.no_grad():
        torch.onnx.export(
            FirstOutput().eval(),
            tuple(examples.values()),
            path,
            input_names=[*examples],
            output_names=["output"],
            opset_version=export.legacy_opset,
            verbose=False,
            **options,
        )


def _export_decoder(export: Export, path: Path) -> None:
    import torch
    import transformers

    model = getattr(transformers, export.model_class).from_pretrained(
        export.repository, dtype=torch.float32, attn_implementation="eager"
    )
    config, count = model.config, 2 * model.config.num_hidden_layers

    class WithFlatCache(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, ids: Any, positions: Any, mask: Any, *flat: Any) -> Any:
            cache = transformers.DynamicCache(zip(flat[::2], flat[1::2], strict=True))
            # transformers' own mask would be traced for the example's sizes.
            is_seen = (torch.arange(mask.shape[1]) <= positions[..., None]) & (mask[:, None] > 0)
            bias = (~is_seen[:, None]).float() * torch.finfo(torch.float32).min
            logits = self.model(ids, bias, positions, cache).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    past = torch.zeros(2, config.num_key_value_heads, 4, config.head_dim)
    new = torch.arange(4, 7).expand(2, 3)
    inputs = {"input_ids": (new, "new"), "position_ids": (new, "new")}
    inputs["attention_mask"] = torch.ones(2, 7, dtype=torch.int64), "total"
    inputs |= {f"past_{number}": (past, "past") for number in range(count)}
    with torch.no_grad():
        torch.onnx.export(
            WithFlatCache().eval(),
            tuple(example for example, _ in inputs.values()),
            path,
            input_names=[*inputs],
            output_names=["logits", *(f"present_{number}" for number in range(count))],
            dynamic_axes={n: {0: "batch", x.ndim // 2: axis} for n, (x, axis) in inputs.items()},
            opset_version=export.legacy_opset,
            dynamo=False,
        )


if __name__ == "__main__":
    for requested in sys.argv[1:] or [*DOWNLOADS, *EXPORTS]:
        print(model_path(requested))
