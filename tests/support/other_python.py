"""Overhand on another version of Python than the one that runs the tests."""

import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from .tools import ROOT, TOOLS

OTHER_PYTHON = TOOLS / "conda/bin/python"
SOURCES = ("client", "core", "master", "proto", "worker")
KERNEL = "core/overhand_core/kernel"


def copy_for_other_python(folder):
    """Returns the PYTHONPATH with which it imports the copy."""
    left_out = shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info")
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name, ignore=left_out)
    shutil.copy(_kernel(), folder / KERNEL)
    subprocess.run([OTHER_PYTHON, "-m", "compileall", "-q", folder], check=True)
    return os.pathsep.join(str(folder / name) for name in SOURCES)


@functools.cache
def _kernel():
    """Compiled without optimisation, which is quicker, and kept until its source changes."""
    if not OTHER_PYTHON.exists():
        pytest.skip("the second Python is missing: run .ci/prepare")
    sources = sorted((ROOT / KERNEL).rglob("*.p[xy][ix]"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    folder = Path(tempfile.gettempdir(), f"overhand-test-kernel-{digest[:16]}")
    if not any(folder.rglob("*.so")):
        left_out = shutil.ignore_patterns("*.so", "__pycache__")
        shutil.copytree(ROOT / "core", folder / "core", ignore=left_out, dirs_exist_ok=True)
        (folder / "setup.py").write_text((ROOT / "setup.py").read_text().replace("-O3", "-O0"))
        build = [OTHER_PYTHON, "setup.py", "-q", "build_ext"]
        subprocess.run(build, cwd=folder, env={"PATH": os.environ["PATH"]}, check=True)
    return next(folder.rglob("*.so"))
