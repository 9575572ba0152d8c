import concurrent.futures
import pathlib
import sys
import sysconfig

import pytest

from npujit import acl
from npujit.vendor.c_api import toolkit
from tests.c_api.helpers import HERE, STRICT, compile_with, npujit, run, variables
from tests.runtime.helpers import rows
from tests.support import ROOT

PUBLIC = ("acl/acl.h", "acl/acl_base.h", "acl/acl_rt.h", "acl/acl_mdl.h", "mstx/ms_tools_ext.h")
STARTS = """
#include <stdio.h>
#include "acl/acl.h"
int main(void) {
    int code = aclInit(NULL);
    printf("%d %s", code, aclGetRecentErrMsg());
}
"""


@pytest.mark.parametrize(("compiler", "standard"), [("gcc", "c99"), ("g++", "c++11")])
def test_each_header_compiles_alone(compiler, standard):
    files = [pathlib.Path(f"{number}.c") for number in range(len(PUBLIC))]
    for file, header in zip(files, PUBLIC, strict=True):
        file.write_text(f'#include "{header}"\n' * 2)
    compile_with(compiler, f"-std={standard}", "-pedantic", *STRICT, "-c", *files)


def test_c_has_each_constant_of_python():
    numbers = {k: v for k, v in vars(acl).items() if k.startswith("ACL_") and type(v) is int}
    lines = [f'static_assert({name} == {value}, "");' for name, value in numbers.items()]
    assert len(lines) > 100
    text = "\n".join(['#include "acl/acl.h"', *lines])
    compile_with("g++", "-fsyntax-only", "-x", "c++", "-", input=text)


@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize(
    ("text", "feature"),
    [
        ('#include "acl/ops/acl_dvpp.h"\nvoid f(void) { acldvppCreatePicDesc(); }', "DVPP"),
        ('#include "aclnnop/aclnn_add.h"\naclOpExecutor *executor;', "single operators"),
        ('#include "acl/acl.h"\nvoid f(void) { aclopSetModelDir("."); }', "single operators"),
    ],
)
def test_what_is_not_emulated_does_not_compile(language, text, feature):
    result = compile_with("gcc", "-fsyntax-only", "-x", language, "-", input=text, status=1)
    assert f"npujit does not emulate {feature}" in result.stderr


@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_header_of_what_is_not_emulated_may_be_included(language):
    paths = ("acl/ops/acl_dvpp.h", "acl/acl_prof.h", "acl/ops/acl_cblas.h")
    text = "".join(f'#include "{path}"\n' for path in paths) + "aclError code;"
    compile_with("gcc", "-fsyntax-only", *STRICT, "-x", language, "-", input=text)


def test_the_layouts_of_the_vendors_build_files():
    found = variables()
    for path in (
        "{INSTALL_DIR}/runtime/include/acl/acl.h",
        "{INSTALL_DIR}/runtime/lib64/stub/libascendcl.so",
        "{DDK_PATH}/acllib/include/acl/acl.h",
        "{NPU_HOST_LIB}/libascendcl.so",
        "{ASCEND_HOME_PATH}/include/mstx/ms_tools_ext.h",
        "{ASCEND_HOME_PATH}/lib64/libms_tools_ext.so",
        "{ASCEND_HOME_PATH}/bin/setenv.bash",
    ):
        assert pathlib.Path(path.format_map(found)).is_file(), path


def test_the_library_is_built_once_and_again_after_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path / 'a "$cache"'))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        (folder,) = set(pool.map(lambda _: toolkit.folder(), range(2)))
    assert [*folder.parent.iterdir()] == [folder]
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert toolkit.folder() == folder
        (folder / "lib64/libascendcl.so").unlink()
        with pytest.raises(toolkit.BuildError, match=r"no C compiler.*apt install g\+\+"):
            toolkit.folder()
    assert (toolkit.folder() / "lib64/libascendcl.so").is_file()
    toolkit.clear()
    assert not folder.exists()


def test_a_missing_libpython_is_a_message(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    monkeypatch.setitem(sysconfig.get_config_vars(), "LIBDIR", str(tmp_path))
    with pytest.raises(toolkit.BuildError, match=r"shared libpython.*apt install libpython3"):
        toolkit.folder()


@pytest.mark.parametrize(("compiler", "words"), [("absent", "Install gcc"), ("false", "It said")])
def test_without_a_compiler_a_program_still_runs(compiler, words):
    result = npujit("run", "sh", "-c", "echo ran", CC=compiler)
    assert result.stdout == "ran\n" and words in result.stderr


def test_an_emulator_that_cannot_start_is_a_code(tmp_path):
    compile_with("gcc", "-x", "c", "-", "-lascendcl", "-o", "app", input=STARTS)
    (tmp_path / "numpy.py").write_text("raise ImportError('a broken installation')")
    result = run("./app", PYTHONPATH=f"{tmp_path}:{ROOT}")
    assert result.stdout.startswith("500000 npujit's emulator could not start")
    assert "a broken installation" in result.stderr


def test_another_mstx_header_finds_the_library_without_a_variable(tmp_path):
    libraries = ("-Wl,--no-as-needed", "-lascendcl", "-ldl")
    compile_with("gcc", *STRICT, HERE / "other_header.c", *libraries, "-o", "app")
    npujit("run", "--profile", tmp_path, "env", "-u", "MSTX_INJECTION_PATH", "./app")
    assert [row["message"] for row in rows(tmp_path, "msprof_tx.csv")] == ["found"]


def test_mstx_alone_needs_no_library_to_link(tmp_path):
    text = """
        #include "mstx/ms_tools_ext.h"
        int main(void) {
            mstxRangeId id = mstxRangeStartA("alone", NULL);
            mstxRangeEnd(id);
            return id != 0;
        }
    """
    compile_with("gcc", "-x", "c", "-", "-ldl", "-o", "app", input=text)
    run("env", "-i", "./app", status=0)
    npujit("msprof", "--msproftx=on", "./app", status=1)
    assert [row["message"] for row in rows(tmp_path, "msprof_tx.csv")] == ["alone"]
