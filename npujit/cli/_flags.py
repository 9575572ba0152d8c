"""Defines the flags that commands share, as ATC spells them. Text comes in, and values go out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

import click

from npujit.inference import loading
from npujit.inference.definition import merged
from npujit.inference.model import Model
from npujit.lowering.precision.modes import MODES, V2_NAMES
from npujit.lowering.precision.policy import Overlay, Policy
from npujit.runtime.base.errors import ArgumentError
from npujit.tracing.trace_context import precision_blocks, pushed
from npujit.vendor.atc.shapes import batch_sizes, input_shapes

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _parsed_option(flag: str, name: str, parse: Callable[[str], Any], **details: Any) -> _Decorator:
    def callback(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else parse(text)
        except ArgumentError as error:
            raise click.BadParameter(str(error)) from None

    return click.option(flag, name, callback=callback, **details)


def listed(_context: click.Context, _: click.Parameter, texts: Collection[str]) -> list[str]:
    """Reads a flag that takes several values, by commas or repeats."""
    return [*dict.fromkeys(filter(None, map(str.strip, ",".join(texts).split(","))))]


def input_option(required: bool) -> _Decorator:
    """Passes the texts as `inputs`, for `offline.sources` to read."""
    text = (
        "A .csv, .tsv, .jsonl or .parquet table; a folder of images, or of .npy or .bin samples; "
        "a .npz of arrays named after the inputs; or a .npy. Repeat it for several inputs."
    )
    return click.option(
        "--input", "inputs", required=required, multiple=True, metavar="[NAME=]PATH", help=text
    )


def batch_size_option(text: str, **details: Any) -> _Decorator:
    flags = ("--batch-size", "--batchsize")
    return click.option(*flags, type=click.IntRange(min=1), metavar="N", help=text, **details)


trial_size_option = batch_size_option("By default 1, or up to 32 of the given samples.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
input_shape_option = _parsed_option(
    "--input_shape",
    "input_shapes",
    input_shapes,
    metavar="SHAPES",
    help='As in "x:-1,3,224,224;y:1~8,4". -1 stays dynamic.',
)
split_option = _parsed_option(
    "--split",
    "split",
    lambda text: [*filter(None, map(str.strip, text.split(",")))],
    metavar="0,1,2",
    help="Run the model in consecutive stages, one on each of these devices.",
)
batch_sizes_option = _parsed_option(
    "--dynamic_batch_size",
    "batch_sizes",
    batch_sizes,
    metavar="SIZES",
    help="As in 1,8. Other batches are padded or split onto these sizes.",
)


def model_argument(*, required: bool) -> _Decorator:
    """Passes `source`, given by position or, as ATC takes it, with --model."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.argument("source", metavar="MODEL" if required else "[MODEL]", required=False)
        @click.option("--model", metavar="FILE", help="In place of MODEL: a file, or its folder.")
        @functools.wraps(command)
        def with_source(source: str | None, model: str | None, **others: Any) -> Any:
            if source and model:
                raise click.UsageError(f"Name one model. {source!r} follows no flag.")
            if required and not (source or model):
                raise click.UsageError("Name one model: an ONNX file, or a saved model.")
            return command(source=source or model, **others)

        return with_source

    return decorate


# Each of these flags sets the policy's field of its name. A row has the flag's value and its help.
_FIELD_FLAGS = {
    "soc_version": ("CHIP", "As in Ascend310P3. By default the saved one, or NPUJIT_SOC."),
    "toolchain": ("atc|torch_npu|none", "By default the model's own under a mode, and else none."),
    "keep_dtype": ("FILE", "Nodes and OpType:: entries that keep their dtype, one a line."),
    "modify_mixlist": ("FILE", "Changes to the lists of the mixed modes, as JSON."),
    "op_precision_mode": ("FILE", "Implementation modes and HF32 by op, as an .ini file."),
    "op_select_implmode": ("MODE", "high_performance or high_precision, or either with _for_all."),
    "optypelist_for_implmode": ("TYPES", "As in Gelu,Sigmoid. Only these take that mode."),
    "customize_dtypes": ("FILE", "The dtypes of single nodes or op types, one a line."),
    "fusion_switch_file": ("FILE", "ATC's fusion passes to switch off or on."),
    "is_weight_clip": ("1|0", "By default 1: ATC clamps the constants that it narrows."),
}


def field_options(command: Callable[..., Any], skipped: Collection[str] = ()) -> Callable[..., Any]:
    """Adds a flag for each of a policy's fields, and passes what they change as `overlay`."""
    flags = {name: flag for name, flag in _FIELD_FLAGS.items() if name not in skipped}

    @functools.wraps(command)
    def with_overlay(**others: Any) -> Any:
        given = {name: value for name in flags if (value := others.pop(name)) is not None}
        return command(overlay=Overlay.of(**given), **others)

    decorated: Callable[..., Any] = with_overlay
    for name, (metavar, text) in reversed(flags.items()):
        kind = bool if isinstance(getattr(Policy, name), bool) else str
        decorated = click.option(f"--{name}", type=kind, metavar=metavar, help=text)(decorated)
    return decorated


def policy_file_options(
    command: Callable[..., Any], skipped: Collection[str] = ()
) -> Callable[..., Any]:
    """Adds the flags of `field_options`, and one for a policy file that they win over."""

    @functools.partial(field_options, skipped=skipped)
    @click.option(
        "--policy", metavar="FILE", help="From report --fix, or Policy.save. Other flags win."
    )
    @functools.wraps(command)
    def with_file(policy: str | None, overlay: Overlay, **others: Any) -> Any:
        saved = Overlay.of(None if policy is None else Policy.load(policy))
        return command(overlay=merged(saved, overlay), **others)

    return with_file


def opened(source: str, overlay: Overlay, **options: Any) -> Model:
    """Loads a model as `npujit.load` does, with what the flags change of its policy."""
    with pushed(precision_blocks, overlay):  # A folder of safetensors is read for a toolchain.
        model = loading.load(source, soc_version=overlay.chip and overlay.chip.name, **options)
    return Model(model.definition.overlaid(overlay), model.device)


def _mode(modes: Collection[str], text: str) -> str:
    """Checks a mode. A `click.Choice` would list the modes with hyphens, as flags are matched."""
    if (mode := text.strip().lower().replace("-", "_")) not in modes:
        raise click.BadParameter(f"{text!r:.40} is not one of: {', '.join(modes)}.")
    return mode


def modes_option(remark: str) -> _Decorator:
    """Adds a flag that takes several modes, by commas or repeats, and passes them as `modes`."""

    def parse(_context: click.Context, _: click.Parameter, texts: Collection[str]) -> list[str]:
        names = filter(str.strip, ",".join(texts).split(","))
        return [*dict.fromkeys(_mode(MODES, name) for name in names)]

    text = f"One, or several to compare, as in force_fp16,allow_mix_precision. {remark}"
    flags = ("--precision_mode", "--precision_mode_v2", "modes")
    return click.option(*flags, multiple=True, callback=parse, metavar="MODES", help=text)


def _mode_option(name: str, modes: Collection[str], remark: str) -> _Decorator:
    parse, listed = functools.partial(_mode, modes), ", ".join(modes)
    return _parsed_option(f"--{name}", name, parse, metavar="MODE", help=f"{listed}. {remark}")


def policy_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the flags of `policy_file_options`, and those for one mode."""

    @_mode_option("precision_mode", MODES, "By default, every op keeps its dtype.")
    @_mode_option("precision_mode_v2", V2_NAMES, "It excludes --precision_mode.")
    @policy_file_options
    @functools.wraps(command)
    def with_mode(
        precision_mode: str | None, precision_mode_v2: str | None, overlay: Overlay, **others: Any
    ) -> Any:
        if precision_mode and precision_mode_v2:
            raise click.UsageError("--precision_mode and --precision_mode_v2 exclude each other.")
        mode = Overlay.of(precision_mode or precision_mode_v2)
        return command(overlay=merged(overlay, mode), **others)

    return with_mode
