"""Builds HTML and SVG as element trees, whose serialiser keeps every name from a model as text."""

from __future__ import annotations

from xml.etree.ElementTree import Element


def tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """`class_` stands for `class`, and `data_value` for `data-value`. Text comes first."""
    spelled = {
        key.rstrip("_").replace("_", "-"): str(v) for key, v in attributes.items() if v != ""
    }
    element = Element(name, spelled)
    element.text = "".join(part for part in content if isinstance(part, str))
    element.extend(part for part in content if not isinstance(part, str))
    return element
