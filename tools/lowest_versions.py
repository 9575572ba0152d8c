"""Reads pyproject.toml, and prints pip constraints that hold each package at its lower bound."""

import pathlib
import re
import tomllib

PYPROJECT = pathlib.Path(__file__).parents[1] / "pyproject.toml"
_LOWER_BOUND = re.compile(r"(?P<name>[\w.-]+)(\[.*\])?>=(?P<version>[\d.]+)")


def constraints() -> list[str]:
    """Every requirement of the library and of its two extras must declare a lower bound."""
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    pins = []
    extras = project["optional-dependencies"]
    for requirement in project["dependencies"] + extras["dask"] + extras["data"]:
        bound = _LOWER_BOUND.match(requirement)
        if bound is None:
            raise SystemExit(f"{requirement} has no lower bound. Declare one in pyproject.toml.")
        pins.append(f"{bound['name']}=={bound['version']}")
    return pins


if __name__ == "__main__":
    print("\n".join(constraints()))
