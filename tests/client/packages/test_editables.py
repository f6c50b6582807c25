"""Editable packages follow a job, and reuse notices when the packages that are sent change."""

import shutil
import subprocess
import sysconfig

import pytest

from support.packages import (
    write_files,
)

# The worker is on the client's machine, so the folder is moved away while the worker is paused.
WITHOUT_THE_FOLDER = """
import os, signal, sys, overhand, {package}

class Ask(overhand.Job):
    def map(self, key, value):
        yield key, {package}.answer()

if __name__ == "__main__":
    os.kill({worker}, signal.SIGSTOP)
    try:
        handle = overhand.Client().submit(Ask(), overhand.Pairs([(0, 0)]), reuse={reuse})
        os.rename("{project}", "{project}.hidden")
    finally:
        os.kill({worker}, signal.SIGCONT)
    result = handle.wait()
    os.rename("{project}.hidden", "{project}")
    print(dict(result)[0], result.counters["reused_tasks"] > 0)
"""


def ask_editable(user, package, reuse=False, script="ask.py"):
    project = user.folder / "project"
    if not (user.python.site / f"{package}.pth").exists():
        user.python.install_editable(package, project, "Requires-Dist: leaf\n")
    worker = user.daemons.first_worker.pid
    text = WITHOUT_THE_FOLDER.format(package=package, project=project, worker=worker, reuse=reuse)
    write_files(user.folder, {script: text})
    finished = user.python.run("-B", user.folder / script, **user.variables())
    return finished.stdout.strip() or finished.stderr


def test_an_editable_package_with_its_version_plugins_and_data(user):
    user.install("leaf", "1.0")
    own = """
import importlib, importlib.metadata, os
def answer():
    plugin = importlib.import_module(__name__ + ".plugin")
    folder = os.path.dirname(__file__)
    names = sorted(set(os.listdir(folder)) - {"__pycache__", "__init__.py"})
    size = os.path.getsize(folder + "/large.bin")
    return importlib.metadata.version(__name__), plugin.leaf.VERSION, names, size
"""
    files = {"__init__.py": own, "plugin.py": "import leaf", ".env": "", "large.bin": "x" * 2**25}
    write_files(user.folder / "project/mine", files)
    expected = "5.0", "1.0", ["large.bin", "plugin.py"], 2**25
    assert ask_editable(user, "mine") == f"{expected} False"
    # Setuptools leaves this in a project, where it hides the installed metadata from a script.
    egg = {"PKG-INFO": "Name: mine\nVersion: 5.0\n", "requires.txt": "leaf"}
    write_files(user.folder / "project/mine.egg-info", egg)
    assert ask_editable(user, "mine", script="project/ask.py") == f"{expected} False"
    assert user.index.asked == []


EXTENSION = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "core"};
PyMODINIT_FUNC PyInit_core(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "ANSWER", 42);
    return module;
}
"""


@pytest.mark.skipif(not shutil.which("gcc"), reason="it builds an extension with gcc")
def test_an_editable_package_with_compiled_code(user):
    folder = user.folder / "project/quick"
    write_files(folder, {"__init__.py": "from . import core\nanswer = lambda: core.ANSWER"})

    def gcc(output, source, *options):
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", output, *options]
        subprocess.run(command, input=source, text=True, check=True)

    headers = f"-I{sysconfig.get_path('include')}"
    gcc(folder / "core.so", EXTENSION, headers)
    assert ask_editable(user, "quick") == "42 False"
    write_files(user.folder / "project/quick.egg-info", {"PKG-INFO": "Name: quick\nVersion: 5.0"})
    assert ask_editable(user, "quick", script="project/ask.py") == "42 False"
    gcc(user.folder / "libonlyhere.so", "int unused;")
    linking = f"-L{user.folder}", f"-Wl,--no-as-needed,-rpath,{user.folder}", "-lonlyhere"
    gcc(folder / "core.so", EXTENSION, headers, *linking)
    assert "it was built here, and needs libonlyhere.so" in ask_editable(user, "quick")


def test_reuse_follows_what_is_sent(user):
    user.install("leaf", "1.0")
    folder = user.folder / "project/daily"
    own = "import leaf, pathlib\ndef answer():\n"
    own += "    return leaf.VERSION + pathlib.Path(__file__).with_name('end').read_text()\n"
    write_files(folder, {"__init__.py": own, "end": "!", "other.py": ""})
    assert ask_editable(user, "daily", reuse=True) == "1.0! False"
    write_files(folder, {"__init__.py": f"# A comment\n{own}", "other.py": "unused = 1"})
    assert ask_editable(user, "daily", reuse=True) == "1.0! True"
    write_files(user.python.site, {"leaf/__init__.py": "VERSION = '1.1'\n"})
    assert ask_editable(user, "daily", reuse=True) == "1.1! False"
    write_files(folder, {"end": "?"})
    assert ask_editable(user, "daily", reuse=True) == "1.1? False"
    write_files(folder, {"__init__.py": "answer = lambda: __import__('daily.' + 'other').other.it"})
    for it in (1, 2):
        write_files(folder, {"other.py": f"it = {it}"})
        assert ask_editable(user, "daily", reuse=True) == f"{it} False"


def test_reuse_follows_own_code_that_only_a_library_calls(user):
    user.install("front", "1.0", ["back"], code="from back import answer")
    user.python.install_editable("back", project := user.folder / "project")
    for number in (1, 22):
        write_files(project, {"back/__init__.py": f"def answer():\n    return {number}"})
        parts = {"top": "import back, front", "variables": {"OVERHAND_CLUSTER": "local"}}
        assert user.answer("return front.answer()", reuse=True, **parts) == number
