"""The distribution as others get it: a wheel built from the sdist, away from this checkout."""

import zipfile

import pytest

from support.tools import ROOT, parts, python
from support.wheels import COMPILERS, wheel_from_sdist


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_wheel_from_the_sdist_runs_a_job(tmp_path_factory, tmp_path, write, out, compiler):
    wheel = wheel_from_sdist(tmp_path_factory, compiler)
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")

    # -S keeps this checkout's editable install out of the way.
    path = f"{site}:{python('-c', 'import site; print(site.getsitepackages()[0])').stdout.strip()}"
    arguments = "run", ROOT / "examples/wordcount.py", write("t", "b a b\n"), "-o", out
    assert python("-S", "-m", "overhand", *arguments, cwd=tmp_path, PYTHONPATH=path).returncode == 0
    assert parts(out) == [["a\t1", "b\t2"]]


def test_missing_headers_are_explained(tmp_path):
    code = (
        "import os, runpy, sys; exists = os.path.exists; "
        "os.path.exists = lambda path: not str(path).endswith('Python.h') and exists(path); "
        f"sys.argv = ['setup.py', 'build_ext', '-b', '{tmp_path}']; runpy.run_path('setup.py')"
    )
    assert "-dev (Debian, Ubuntu)" in python("-c", code, cwd=ROOT).stderr
