import tomllib

from tests.support import ROOT


def test_the_package_list_is_the_tree():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(["npujit", *path.parent.relative_to(ROOT).parts]).replace(
            "npujit.npujit", "npujit"
        )
        for folder in ("npujit", "lowering", "runtime")
        for path in (ROOT / folder).rglob("*.py")
    }
    assert listed == sorted(found)
