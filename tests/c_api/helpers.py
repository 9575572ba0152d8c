import os
import pathlib
import subprocess
import sys

from npujit.vendor import environment
from npujit.vendor.c_api import toolkit
from tests.support import ROOT

HERE = pathlib.Path(__file__).parent
STRICT = ("-Wall", "-Wextra", "-Werror")


def variables():
    """What `npujit run` sets. This checkout is importable from any folder."""
    found = os.environ | {"PYTHONPATH": str(ROOT)}
    found |= environment.changes(found)
    return found | environment.c_changes(found, toolkit.folder())


def run(*command, status=0, input=None, **changes):
    result = subprocess.run(
        [*map(str, command)],
        env=variables() | changes,
        input=input,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def npujit(*arguments, **options):
    return run(sys.executable, "-m", "npujit", *arguments, **options)


def compile_with(compiler, *arguments, **options):
    home = toolkit.folder()
    return run(compiler, f"-I{home}/include", f"-L{home}/lib64", *arguments, **options)
