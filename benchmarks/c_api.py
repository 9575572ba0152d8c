"""What a C program pays over a pyACL script: for each `aclmdlExecute`, and for a warm start.

The model is a small layer, so that its own time hides nothing.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping

import numpy as np

import npujit
from benchmarks._harness import Row, describe, race
from npujit.vendor import environment
from npujit.vendor.c_api import toolkit

_CLIENT = pathlib.Path(__file__).with_name("_acl_client")
_CALLS = 500  # in each request, beside which the pipe's time is small
_MOST_MICROSECONDS, _MOST_SECONDS = 20, 0.3

Commands = Mapping[str, list[str]]


def run() -> Iterator[Row]:
    home = toolkit.folder()
    variables = os.environ | environment.changes(os.environ)
    variables |= environment.c_changes(variables, home)
    with tempfile.TemporaryDirectory() as folder:
        model, program = f"{folder}/layer.om", f"{folder}/client"
        weight = np.ones((64, 16), np.float32)
        npujit.export(lambda x: np.tanh(x @ weight), np.ones((1, 64), np.float32)).save(model)
        flags = ["-O2", f"-I{home}/include", f"-L{home}/lib64", "-lascendcl"]
        subprocess.run(["cc", f"{_CLIENT}.c", "-o", program, *flags], check=True)
        commands = {"C": [program, model], "Python": [sys.executable, f"{_CLIENT}.py", model]}
        yield _warm_start(commands, variables)
        yield _execute(commands, variables)


def _warm_start(commands: Commands, variables: Mapping[str, str]) -> Row:
    start = functools.partial(subprocess.run, env=variables, input=b"", check=True)
    seconds = race({name: functools.partial(start, line) for name, line in commands.items()})
    extra = seconds["C"] - seconds["Python"]
    return Row("Warm start, C less Python: s", extra, None, _MOST_SECONDS, describe(seconds))


def _execute(commands: Commands, variables: Mapping[str, str]) -> Row:
    start = functools.partial(
        subprocess.Popen, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    )
    with contextlib.ExitStack() as stack:
        clients = {name: stack.enter_context(start(line)) for name, line in commands.items()}
        totals = race({name: functools.partial(_request, each) for name, each in clients.items()})
    seconds = {name: total / _CALLS for name, total in totals.items()}
    extra = (seconds["C"] - seconds["Python"]) * 1e6
    name = "aclmdlExecute, C less Python: us"
    return Row(name, extra, None, _MOST_MICROSECONDS, describe(seconds))


def _request(client: subprocess.Popen[bytes]) -> None:
    assert client.stdin and client.stdout
    client.stdin.write(b"%d\n" % _CALLS)
    if not client.stdout.readline():
        raise RuntimeError(f"{client.args!r} has failed.")
