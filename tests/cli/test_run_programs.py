import os
import pathlib
import shutil
import signal
import subprocess
import sys

import pytest

from tests.cli.helpers import run


def npujit_run(*arguments, **options):
    command = [sys.executable, "-m", "npujit", "run", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def script(name, text, mode=0o755):
    pathlib.Path(name).write_text(text)
    os.chmod(name, mode)


def test_a_shell_script_finds_the_tools_before_any_others(tmp_path):
    os.mkdir("cann")
    for name in ("cann/atc", "cann/python3"):
        script(name, "#!/bin/sh\necho the real one")
    script("cann/acl.py", "print('the real one')")
    script("x.py", "import acl, sys; print(acl.init(), sys.argv[1:])")
    script("run.sh", 'command -v atc; python3 x.py "$@"; read line; echo $line; exit 7', 0o644)
    paths = {
        name: os.pathsep.join(filter(None, [str(tmp_path / "cann"), os.environ.get(name)]))
        for name in ("PATH", "PYTHONPATH")
    }
    result = npujit_run("run.sh", "a b", "--help", input="typed\n", env=os.environ | paths)
    atc, printed, typed = result.stdout.splitlines()
    assert atc.endswith("npujit/vendor/tools/atc") and os.access(atc, os.X_OK)
    assert (printed, typed, result.returncode) == ("0 ['a b', '--help']", "typed", 7)


def test_a_program_has_the_usual_signals():
    result = npujit_run("sh", "-c", "yes | head -1; kill -TERM $$")
    assert (result.stdout, result.stderr, result.returncode) == ("y\n", "", -signal.SIGTERM)


def test_a_binary_in_the_working_folder_is_not_taken_for_python():
    shutil.copy(shutil.which("bash"), "app")
    assert npujit_run("app", "-c", "echo $0", "word").stdout == "word\n"


def test_a_module_gets_the_flags_that_follow_it():
    script("job.py", "import acl, sys; print(__name__, sys.argv[1:])")
    assert npujit_run("-m", "job", "--profile", "-m").stdout == "__main__ ['--profile', '-m']\n"


@pytest.mark.parametrize(
    ("program", "message"), [("no-such-program", "nor a program on the PATH"), ("job", "chmod +x")]
)
def test_what_cannot_run_is_a_message(monkeypatch, program, message):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    script("job", "#!/bin/sh\n", 0o644)
    assert message in run("run", program, status=2)


def test_a_script_with_windows_line_ends_is_a_message():
    script("job", "#!/bin/sh\r\necho\r\n")
    result = npujit_run("job")
    assert result.returncode == 1 and "CRLF" in result.stderr and "Traceback" not in result.stderr


def test_outside_it_the_vendors_names_stay_the_vendors():
    os.mkdir("cann")
    names = "acl", "aclruntime", "ais_bench", "mstx"
    for name in names:
        script(f"cann/{name}.py", "print('real')")
    code = "import sys, npujit.acl, npujit.cli.run, npujit.vendor.ais_bench.command\n"
    code += f"sys.path.append('cann'); import {', '.join(names)}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert result.stdout == b"real\n" * len(names)
