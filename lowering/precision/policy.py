"""`Policy`: what a user asks of precision, before it meets a chip."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from npujit.lowering.precision import (
    custom_dtypes,
    entries,
    fusion_switches,
    known_types,
    policy_file,
    toolchains,
    vendor_files,
)
from npujit.lowering.precision.entries import Demand, Entry, Path, Problem
from npujit.lowering.precision.modes import MODES
from npujit.lowering.precision.vendor_files import FIELDS, TYPE_PREFIX
from npujit.runtime.base.chips import Chip, ascend_chip
from npujit.runtime.base.errors import ArgumentError, ArgumentTypeError

OVERFLOW_MODES = ("inf_nan", "saturate")
TOOLCHAIN_FIELDS = ("toolchain", "fusion_switch_file", "is_weight_clip", "op_select_implmode")
ASCEND_ONLY_FIELDS = ("precision_mode", "soc_version", "overflow", *FIELDS, *TOOLCHAIN_FIELDS)


@dataclass(frozen=True)
class Policy:
    """The precision settings of the emulated chip.

    `soc_version` names the chip of the Ascend devices. None leaves the chip as it is.
    `overflow` is "inf_nan", "saturate", or None for the chip's own.

    `toolchain` is "atc", which rewrites the graph as the vendor's compiler does, "torch_npu", which
    has the kernels of PyTorch's eager mode, or "none", which runs each op as written. Under a mode,
    None means "atc" for an ONNX model and "torch_npu" for a PyTorch one. Else it means "none".
    With `is_weight_clip`, ATC clamps a constant to the range of the dtype that it narrows it to.
    `op_select_implmode` picks the kernels' implementation mode: for the op types in
    `optypelist_for_implmode`, such as "Gelu,Sigmoid", or else for all that have one.

    These fields take a path to the vendor's file, which is read at once, or its content:

        keep_dtype=["block3/Softmax_1", "OpType::Exp"]
        modify_mixlist={"black-list": {"to-add": ["Exp"]}}
        op_precision_mode={"ByOpType": {"Gelu": "high_performance"}}
        fusion_switch_file={"GeluONNXFusionPass": "off"}
        customize_dtypes=["Conv_3::InputDtype:float16,float16,OutputDtype:float32"]
    """

    precision_mode: str = "must_keep_origin_dtype"
    _: KW_ONLY
    matmul_allow_hf32: bool = False
    conv_allow_hf32: bool = True
    matmul_allow_tf32: bool = False
    conv_allow_tf32: bool = True
    overflow: str | None = None
    keep_dtype: Any = ()
    modify_mixlist: Any = None
    op_precision_mode: Any = None
    soc_version: str | None = None
    toolchain: str | None = None
    fusion_switch_file: Any = None
    is_weight_clip: bool = True
    op_select_implmode: str | None = None
    optypelist_for_implmode: Any = ()
    customize_dtypes: Any = None

    def __post_init__(self) -> None:
        for name, value in self.fields().items():
            object.__setattr__(self, name, _checked(name, value))
        if self.toolchain not in (None, "atc") and "on" in (self.fusion_switch_file or {}).values():
            raise ArgumentError(
                f'fusion_switch_file switches a pass on, but toolchain="{self.toolchain}" runs no '
                'pass. Use toolchain="atc", or leave the file out.'
            )

    def fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def for_device(self, kind: str) -> Policy:
        """Returns the part of the process-wide policy that was set for one kind of device."""
        if kind == "ascend":
            return self
        return dataclasses.replace(
            self, **{name: getattr(Policy, name) for name in ASCEND_ONLY_FIELDS}
        )

    def save(self, path: Path) -> None:
        """Writes JSON that holds the content of the vendor's files, not their paths."""
        policy_file.write(path, self.fields())

    def save_keep_dtype(self, path: Path) -> None:
        """Writes `keep_dtype` as the list that ATC's --keep_dtype takes.

        A fix knows ATC's names for its ops, whichever toolchain it was found under.
        """
        lines = dict.fromkeys(
            line for entry in self.keep_dtype for line in entry.for_atc or [entry]
        )
        entries.write_text(path, "".join(f"{line}\n" for line in lines))

    @classmethod
    def load(cls, path: Path) -> Policy:
        fields = policy_file.read(path)
        try:
            return Overlay.of(None, **fields).applied_to(cls())
        except (ArgumentError, ArgumentTypeError) as error:
            raise ArgumentError(f"{path} is not a valid policy. {error}") from None


def _one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{value!r} is not a valid {name}. Use one of: {', '.join(choices)}.")
    return str(value)


def _chip_name(value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise ArgumentTypeError(f"soc_version is a name such as 'Ascend310P3', not {value!r:.60}.")
    return ascend_chip(value, "soc_version").name


_READERS: dict[str, Callable[[Any], Any]] = {
    "precision_mode": lambda value: _one_of("precision_mode", value, MODES),
    "overflow": lambda value: None if value is None else _one_of("overflow", value, OVERFLOW_MODES),
    "keep_dtype": vendor_files.read_keep_dtype,
    "modify_mixlist": vendor_files.read_mixlist,
    "op_precision_mode": vendor_files.read_op_modes,
    "op_select_implmode": vendor_files.read_implementation_mode,
    "optypelist_for_implmode": vendor_files.read_op_type_list,
    "customize_dtypes": custom_dtypes.read,
    "soc_version": _chip_name,
    "toolchain": toolchains.checked_name,
    "fusion_switch_file": fusion_switches.read,
}


def _checked(name: str, value: Any) -> Any:
    if name in _READERS:
        return _READERS[name](value)
    if name not in (names := [field.name for field in dataclasses.fields(Policy)]):
        raise ArgumentTypeError(f"A policy has no field {name!r}. It has: {', '.join(names)}.")
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _unknown_type(entry: Entry) -> Problem:
    advice = known_types.near_matches(entry.removeprefix(TYPE_PREFIX)) or "Correct or remove it"
    return Problem(entry, f"is not an op type that npujit knows. {advice}")


@dataclass(frozen=True)
class Overlay:
    """What a `policy=` argument or a `precision` block changes. A `Policy` changes every field.

    A jitted function or a model that is traced into another one leaves its overlay on its ops.
    """

    fields: tuple[tuple[str, Any], ...] = ()
    saved_chip: Chip | None = None  # A model was saved for it. Its own soc_version wins.
    device: str | None = None  # The function is pinned to this device, which holds `device_chip`.
    device_chip: Chip | None = None

    @classmethod
    def of(cls, policy: Policy | str | None = None, /, **fields: Any) -> Overlay:
        if isinstance(policy, Policy):
            fields = policy.fields() | fields
        elif isinstance(policy, str):
            fields = {"precision_mode": policy} | fields
        elif policy is not None:
            raise ArgumentTypeError(f"policy must be a Policy or a mode's name, not {policy!r}.")
        if fields.get("soc_version") is None:  # A policy that names no chip suits every chip.
            fields.pop("soc_version", None)
        return cls(tuple((name, _checked(name, fields[name])) for name in sorted(fields)))

    def applied_to(self, policy: Policy) -> Policy:
        fields = dict(self.fields)
        if self.saved_chip:  # It wins over the chip that a block around the model names.
            fields.setdefault("soc_version", None)
        return dataclasses.replace(policy, **fields) if fields else policy

    def for_many_functions(self, of_node_names: Demand) -> Overlay:
        """Returns it as a block or the process holds it: a function may lack an op type it lists.

        No one function can then show a misspelled type, so the types are checked here.
        """
        unknown: list[Entry] = []

        def relaxed(entry: Entry, is_type: bool) -> Entry:
            if entry.demand is not Demand.MATCH:
                return entry
            if is_type and entry.removeprefix(TYPE_PREFIX) not in known_types.all_types():
                unknown.append(entry)
            return Entry.at(entry, entry.where, Demand.EFFECT if is_type else of_node_names)

        overlay = self._with_entries(relaxed)
        entries.refuse(map(_unknown_type, unknown))
        return overlay

    def with_names_checked(self, unchecked: Collection[str] = ()) -> Overlay:
        """Returns it as a model holds it. Some of a model's ops fold, or depend on the shapes.

        The `unchecked` entries still have to match an op of each compiled program.
        """

        def relaxed(entry: Entry, _is_type: bool) -> Entry:
            is_strict = entry.demand is Demand.MATCH and entry not in unchecked
            return Entry.at(entry, entry.where, Demand.EFFECT) if is_strict else entry

        return self._with_entries(relaxed)

    def _with_entries(self, change: Callable[[Entry, bool], Entry]) -> Overlay:
        fields = tuple(
            (name, vendor_files.changed(name, value, change) if name in FIELDS else value)
            for name, value in self.fields
        )
        return dataclasses.replace(self, fields=fields)

    @property
    def chip(self) -> Chip | None:
        """Returns the Ascend chip that it asks for, if any."""
        name = dict(self.fields).get("soc_version")
        return ascend_chip(name) if name else self.saved_chip

    def chip_on(self, installed: Chip) -> Chip:
        """Returns the chip that it asks for, unless the device is of another kind."""
        return (self.chip or installed) if installed.kind == "ascend" else installed

    def chip_within(self, outer: Chip) -> Chip:
        """Returns the chip whose numerics its ops have, in a function that runs on `outer`."""
        if outer.kind == "cpu":  # It is the reference for all that it calls.
            return outer
        if self.device_chip and self.device_chip.kind != outer.kind:
            return self.chip_on(self.device_chip)
        return self.chip_on(outer)
