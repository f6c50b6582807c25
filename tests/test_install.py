"""The distribution as others get it: a wheel built from the sdist, away from this checkout."""

import shutil
import zipfile

import pytest

from overhand_core import kernel
from support.tools import ROOT, parts, python


@pytest.mark.parametrize("kind", ["compiled", "Python"])
def test_a_wheel_from_the_sdist_runs_a_job(tmp_path, write, out, kind):
    if kind == "compiled" and not kernel.IS_COMPILED:
        pytest.skip("there is no C compiler")
    left_out = shutil.ignore_patterns(".*", "build", "dist", "data", "*.so", "*.egg-info")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=left_out)
    compiler = {"CFLAGS": "-g0"} if kind == "compiled" else {"CC": "no-such-compiler"}
    built = python("-m", "build", "--no-isolation", source, cwd=tmp_path, **compiler)
    assert built.returncode == 0, built.stdout + built.stderr
    (wheel,) = (source / "dist").glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")

    # -S keeps this checkout's editable install out of the way.
    path = f"{site}:{python('-c', 'import site; print(site.getsitepackages()[0])').stdout.strip()}"
    version = python("-S", "-m", "overhand", "--version", cwd=tmp_path, PYTHONPATH=path)
    assert f"{kind} kernel" in version.stdout
    arguments = "run", ROOT / "examples/wordcount.py", write("t", "b a b\n"), "-o", out
    assert python("-S", "-m", "overhand", *arguments, cwd=tmp_path, PYTHONPATH=path).returncode == 0
    assert parts(out) == [["a\t1", "b\t2"]]
