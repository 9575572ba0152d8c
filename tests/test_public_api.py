"""Users' programs rely on every line of public_api.txt.

Add lines for what is new. Change one only so that the calls that it allowed still work.
"""

import inspect
import operator
import pathlib
import pickle

import click

import npujit
from npujit.cli import main

PINNED = pathlib.Path(__file__).with_name("public_api.txt").read_text().splitlines()
PATHS = {line.partition("(")[0] for line in PINNED}


def parameters(function):
    def bare(parameter):
        is_sentinel = type(parameter.default) is object
        default = ... if is_sentinel else parameter.default
        return parameter.replace(annotation=parameter.empty, default=default)

    declared = inspect.signature(function).parameters.values()
    return str(inspect.Signature([bare(p) for p in declared if p.name != "self"]))


def test_names_and_signatures_are_unchanged():
    for line in PINNED:
        if line.startswith("npujit."):
            path, is_called, _ = line.partition("(")
            found = operator.attrgetter(path.removeprefix("npujit."))(npujit)
            assert line == path + (parameters(found) if is_called else "")


def test_commands_keep_their_flags():
    pinned = {words[1]: words[2:] for words in map(str.split, PINNED) if words[0] == "npujit"}
    assert sorted(pinned) == main.list_commands(None)
    for name, flags in pinned.items():
        options = [p for p in main.get_command(None, name).params if isinstance(p, click.Option)]
        assert set(flags) <= {flag for option in options for flag in option.opts}, name


def test_every_export_is_pinned():
    modules = [npujit, npujit.errors, npujit.lax, npujit.nn, npujit.random]
    exported = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    assert exported <= PATHS


def test_errors_are_shown_and_pickled_under_their_public_names():
    for name in npujit.errors.__all__:
        error_class = getattr(npujit.errors, name)
        assert repr(error_class) == f"<class 'npujit.errors.{name}'>"
        assert pickle.loads(pickle.dumps(error_class)) is error_class
