"""`install_as_jax` and `npujit run --jax` change a whole process, so each test starts its own."""

import json
import subprocess
import sys
import textwrap

import pytest


def run(folder, source, *words):
    (folder / "program.py").write_text(textwrap.dedent(source))
    line = [sys.executable, *words, str(folder / "program.py")]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_module_and_name_resolves_without_jax(tmp_path):
    source = """
        import importlib, pickle, sys, threading
        import pytest
        import npujit
        from npujit.jax.modules import MODULES

        npujit.install_as_jax()
        npujit.install_as_jax()
        for module in map(importlib.import_module, MODULES):
            for name in dir(module):
                getattr(module, name)
        import jax
        import jax.numpy as jnp

        files = [str(vars(module).get("__file__")) for module in [*sys.modules.values()]]
        assert not [file for file in files if "packages/jax" in file]
        assert pickle.loads(pickle.dumps(jax.nn.gelu)) is jax.nn.gelu
        thread = threading.Thread(target=lambda: print(jnp.zeros(1).dtype))
        thread.start()
        thread.join()
        jax.config.update("jax_enable_x64", True)
        print(jnp.zeros(1).dtype)

        assert not hasattr(jax.lax, "cumsun")
        with pytest.raises(AttributeError, match=r"no jax.lax.cumsun. .* is jax.lax.cumsum"):
            jax.lax.cumsun
        with pytest.raises(ImportError, match=r"no jax.tree_map. .* is jax.tree_util.tree_map"):
            from jax import tree_map
        with pytest.raises(ImportError, match="has no jaxlib"):
            import jaxlib
        with pytest.raises(TypeError, match=r"no jax.pure_callback. .* jax.debug.callback"):
            jax.pure_callback(print, None)
        with pytest.raises(AttributeError, match="no option jax_enable_x46"):
            jax.config.update("jax_enable_x46", True)
    """
    assert run(tmp_path, source).split() == ["float32", "float64"]


def test_it_is_too_late_once_another_jax_is_imported(monkeypatch):
    import npujit

    monkeypatch.setitem(sys.modules, "jax", json)
    with pytest.raises(npujit.errors.UnsupportedError, match="already imported"):
        npujit.install_as_jax()


@pytest.mark.slow
def test_run_reaches_children_and_profiles_them(tmp_path):
    source = """
        import subprocess, sys
        import jax

        def parent(x):
            return x + 1

        print(jax.jit(parent)(1.0).device, flush=True)
        child = "import jax.numpy as jnp, jax; print(jax.jit(jnp.tanh)(jnp.ones(2)).device)"
        subprocess.run([sys.executable, "-c", child], check=True)
    """
    flags = "-m", "npujit", "run", "--jax", "--profile", str(tmp_path / "profile")
    assert run(tmp_path, source, *flags).split() == ["ascend:0", "ascend:0"]
    (trace,) = (tmp_path / "profile").rglob("trace*.json")
    assert "parent" in trace.read_text()
    assert "tanh" in trace.read_text()
