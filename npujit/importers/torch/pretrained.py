"""Opens a Hugging Face folder of safetensors, with the architecture that transformers has for it.

The folder goes in. A module comes out, with example inputs and the names of their varying axes.
No code of the folder's runs, no pickle is read, and nothing is downloaded.
"""

from __future__ import annotations

import contextlib
import inspect
import pathlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
import transformers

from npujit.runtime.base.errors import ModelError, UnsupportedError

_EXAMPLE_TOKENS, _EXAMPLE_SIDE, _EXAMPLE_SAMPLES = 8, 224, 16000
_WAY_OUT = "Load it in Python, and pass it to npujit.from_torch."


class Pretrained(NamedTuple):
    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]
    dynamic_shapes: dict[str, str]


def opened(
    folder: pathlib.Path, settings: Mapping[str, Any], image_settings: Mapping[str, Any]
) -> Pretrained:
    """The settings are those of the folder's config.json and preprocessor_config.json."""
    try:
        with _quietly():
            module = _module(folder, settings)
    except Exception as error:  # transformers and safetensors have many classes of their own.
        reason = " ".join(str(error).split())
        raise ModelError(f"{folder} cannot be opened as a model: {reason:.500}") from error
    described = _inputs(module, image_settings)
    inputs = {name: example for name, (example, _) in described.items()}
    return Pretrained(module, inputs, {name: axes for name, (_, axes) in described.items()})


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """transformers would draw a progress bar, and list the weights that a head does not use."""
    log: Any = transformers.logging
    level, has_bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if has_bars:
            log.enable_progress_bar()


def _module(folder: pathlib.Path, settings: Mapping[str, Any]) -> Any:
    if (model_type := str(settings.get("model_type"))) not in transformers.CONFIG_MAPPING:
        raise ValueError(
            f"transformers has no model_type {model_type!r}, so it needs its own Python code, "
            f"which npujit never runs. {_WAY_OUT}"
        )
    # Such a setting may name a kernel, which transformers would download and run.
    kept = {name: value for name, value in settings.items() if "_implementation" not in name}
    config = transformers.CONFIG_MAPPING[model_type].from_dict(kept)
    if getattr(config, "quantization_config", None):
        raise ValueError("its weights are quantised for another runtime. Use the float ones.")
    config.use_cache = False
    model_class = _class_of(config)
    module, findings = model_class.from_pretrained(
        folder,
        config=config,
        dtype=torch.float32,
        use_safetensors=True,
        output_loading_info=True,
        attn_implementation="sdpa" if model_class._supports_sdpa else "eager",
        local_files_only=True,
        trust_remote_code=False,
    )
    missing = sorted(findings["missing_keys"])
    if missing and all(name.startswith("pooler.") for name in missing):
        module.pooler = None  # Embedding models are often saved without it.
    elif missing:
        raise ValueError(f"it lacks {len(missing)} weights of its class, such as {missing[0]}.")
    has_decoder = config.is_encoder_decoder and module.main_input_name != "pixel_values"
    is_generator = has_decoder and not type(module).__name__.endswith("Classification")
    return (module.get_encoder() if is_generator else module).eval()


def _class_of(config: Any) -> Any:
    """Returns the class that the weights were saved from, or else the one with no head."""
    for name in config.architectures or ():
        found = getattr(transformers, str(name), None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    return transformers.MODEL_MAPPING[type(config)]


def _inputs(module: Any, image_settings: Mapping[str, Any]) -> dict[str, tuple[torch.Tensor, str]]:
    config, main = module.config, module.main_input_name
    parameters = inspect.signature(module.forward).parameters
    if main == "input_ids" and "pixel_values" not in parameters:
        tokens = torch.ones(2, _EXAMPLE_TOKENS, dtype=torch.int64)
        names = ["input_ids", "attention_mask"]
        names += ["token_type_ids"] if getattr(config, "type_vocab_size", 0) > 1 else []
        return {name: (tokens, "batch, sequence") for name in names if name in parameters}
    if main == "pixel_values":
        size = _image_size(config, image_settings)
        shape = 2, getattr(config, "num_channels", 3), *(size or [_EXAMPLE_SIDE] * 2)
        return {main: (torch.zeros(shape), "batch, ..." if size else "batch, _, height, width")}
    if main == "input_values":
        return {main: (torch.zeros(2, _EXAMPLE_SAMPLES), "batch, samples")}
    if main == "input_features" and hasattr(config, "max_source_positions"):
        frames = 2 * config.max_source_positions  # Whisper's first layers halve them.
        return {main: (torch.zeros(2, config.num_mel_bins, frames), "batch, ...")}
    raise UnsupportedError(
        f"npujit cannot tell which inputs a {type(module).__name__} takes. {_WAY_OUT}"
    )


def _image_size(config: Any, settings: Mapping[str, Any]) -> tuple[int, ...] | None:
    """Returns the height and width that the preprocessor gives, or None if they vary."""
    crop = settings.get("crop_size") if settings.get("do_center_crop", True) else None
    for size in (crop, settings.get("size"), getattr(config, "image_size", None)):
        if isinstance(size, int):
            return size, size
        if isinstance(size, Mapping) and {"height", "width"} <= size.keys():
            return size["height"], size["width"]
        if isinstance(size, list | tuple) and len(size) == 2:
            return tuple(size)
    return None
