"""Wheels of this checkout, each built once for all the processes that run tests."""

import os
import shutil

from filelock import FileLock

from .tools import ROOT, python

COMPILERS = {"installed": {"CFLAGS": "-g0"}, "none": {"CC": "no-such-compiler"}}


def wheel_from_sdist(tmp_path_factory, compiler="installed"):
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / f"wheel-{compiler}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            left_out = shutil.ignore_patterns(".*", "build", "dist", "data", "*.so", "*.egg-info")
            shutil.copytree(ROOT, folder, ignore=left_out)
            arguments = "-m", "build", "--no-isolation", folder
            built = python(*arguments, cwd=own, **COMPILERS[compiler])
            assert built.returncode == 0, built.stdout + built.stderr
    (wheel,) = (folder / "dist").glob("*.whl")
    return wheel
