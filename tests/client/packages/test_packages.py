"""Packages follow a job from a client to workers that have another Python environment."""

import json
import os
import py_compile
import shutil
import subprocess
import sysconfig
import textwrap

import pytest

import overhand
from overhand_core import limits
from support.daemons import Daemons
from support.jobs import Gate
from support.packages import (
    A_MAC,
    THIS_PLATFORM,
    Index,
    Python,
    add_worker,
    make_wheel,
    write_files,
)
from support.tools import ROOT, command, contents, wait_until

FROM_A_FOLDER = json.dumps({"url": "file:///somewhere", "dir_info": {}})
PROGRAM = """
import json, sys
import overhand
{top}

def work(item):
{body}

if __name__ == "__main__":
    {driver}
    items = overhand.from_items([0]).map(work).with_settings(**{settings!r})
    print(json.dumps(list(items)[0]))
"""


@pytest.fixture(scope="module")
def workers_python(tmp_path_factory):
    python = Python(tmp_path_factory.mktemp("workers") / "venv")
    python.install("baked", "1.0", ["beneath"])
    python.install("beneath", "1.0")
    return python


@pytest.fixture(scope="module")
def bare(tmp_path_factory, workers_python):
    """A cluster whose one worker has Overhand, `baked` and `beneath`."""
    with Daemons(tmp_path_factory.mktemp("bare") / "daemons") as daemons:
        daemons.master()
        daemons.first_worker = add_worker(daemons, workers_python, "--slots", 2)
        yield daemons


class User:
    """With a Python, an index and a folder of their own."""

    def __init__(self, folder, daemons, index, *borrowed):
        self.folder, self.daemons, self.index = folder, daemons, index
        self.python = Python(folder / "venv", "pip", *borrowed)
        self.install = self.python.install

    def publish(self, *arguments, **options):
        return make_wheel(self.index.folder, *arguments, **options)

    def variables(self):
        return {
            "OVERHAND_CLUSTER": str(self.daemons.connection_file),
            "PIP_INDEX_URL": self.index.url,
            "XDG_CACHE_HOME": str(self.folder / "cache"),
        }

    def write(self, body, top="", driver="pass", name="job.py", **settings):
        body = textwrap.indent(body, "    ")
        program = PROGRAM.format(top=top, body=body, driver=driver, settings=settings)
        write_files(self.folder / "work", {name: program})

    def run(self, body, variables=(), **parts):
        self.write(body, **parts)
        variables = self.variables() | dict(variables)
        return self.python.run("job.py", cwd=self.folder / "work", **variables)

    def start(self, body, name, **parts):
        self.write(body, name=name, **parts)
        return subprocess.Popen(
            [self.python.program, name],
            cwd=self.folder / "work",
            env=self.python.variables(**self.variables()),
            stdout=subprocess.PIPE,
        )

    def answer(self, body, **parts):
        finished = self.run(body, **parts)
        assert (finished.returncode, finished.stderr) == (0, "")
        return json.loads(finished.stdout)

    def refusal(self, body, **parts):
        jobs = len(self.daemons.client.jobs())
        finished = self.run(body, **parts)
        assert "overhand.UsageError" in finished.stderr, finished.stdout + finished.stderr
        assert len(self.daemons.client.jobs()) == jobs
        return finished.stderr.partition("overhand.UsageError")[2]


@pytest.fixture
def index(tmp_path):
    (tmp_path / "index").mkdir()
    with Index(tmp_path / "index") as index:
        yield index


@pytest.fixture
def user(tmp_path, bare, index):
    return User(tmp_path, bare, index)


def version_of(name):
    return f"import {name}\nreturn {name}.VERSION"


def installs(daemons):
    return daemons.log.count("package(s) in")


def test_what_the_job_imports_is_sent_once_with_what_that_needs(user, bare):
    needs = ["leaf>=1", "never; sys_platform == 'nowhere'", "unused; extra == 'more'"]
    more = {"trunk/words.txt": "data", "bin/trunk-tool": "#!/no/such/python\nprint('ran')"}
    user.install("trunk", "1.0", needs, code="import leaf", more=more)
    (user.python.site / "bin/trunk-tool").chmod(0o755)
    for name in ("leaf", "late", "unused", "plots", "types_only"):
        user.install(name, "2.0")
    parts = {
        "top": "import trunk, typing\nif typing.TYPE_CHECKING:\n    import types_only\n"
        "def plot():\n    import plots",
        "driver": "import unused; plot()",
    }
    body = """
import importlib.metadata as m, importlib.resources, late, os, subprocess
words = importlib.resources.files("trunk").joinpath("words.txt").read_text()
sent = sorted(one.name for one in m.distributions(path=[os.path.dirname(trunk.__path__[0])]))
return [trunk.leaf.VERSION, words, subprocess.getoutput("trunk-tool"), sent]"""
    before = installs(bare)
    for _ in range(2):
        assert user.answer(body, **parts) == ["2.0", "data", "ran", ["late", "leaf", "trunk"]]
    assert installs(bare) == before + 1
    assert user.index.asked == []
    assert "No module named 'late'" in user.run("__import__('la' + 'te')").stderr


def test_the_clients_bytecode_spares_the_workers_compiling(user):
    user.install("ready", "1.0", code="import sys\nCOMPILED = sys.compiled")
    source = user.python.site / "ready/__init__.py"
    os.utime(source, (1_000_001, 1_000_001))
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    body = """
sys.compiled = []
sys.addaudithook(lambda event, details: event == "compile" and sys.compiled.append(details[1]))
import ready
return ready.COMPILED"""
    assert user.answer(body) == []


def test_numpy_for_functions_batches_and_items(tmp_path, bare, index):
    user = User(tmp_path, bare, index, "numpy")
    user.write(
        "return 0",
        driver="""import numpy
    print(list(overhand.from_items([numpy.arange(3)]).map(str)))
    print(list(overhand.from_items([1]).map_batches(dict, format="numpy")))
    print(list(overhand.from_items([2]).map(lambda n: int(numpy.ones(n).sum()))))""",
    )
    finished = user.python.run("job.py", cwd=tmp_path / "work", **user.variables())
    assert (finished.stdout, finished.stderr) == ("['[0 1 2]']\n[{'value': 1}]\n[2]\n0\n", "")


def test_compiled_code_for_another_platform_is_fetched_for_the_workers(user, bare):
    user.install("fast", "1.0", ["helper; sys_platform == 'linux'"], A_MAC, more={"fast/on": "mac"})
    user.install("helper", "3.0")
    for version in ("1.0", "2.0"):
        user.publish("fast", version, ["helper"], THIS_PLATFORM, more={"fast/on": "linux"})
    body = "import fast\nreturn [fast.VERSION, open(fast.__path__[0] + '/on').read()]"
    assert user.answer(body) == ["1.0", "linux"]
    assert "helper" not in user.index.asked
    user.index.asked.clear()
    assert user.answer(body) == ["1.0", "linux"]
    assert user.index.asked == []
    assert not any(Index.PASSWORD.encode() in data for data in contents(bare.folder).values())


CONDAS = {"installer": "conda", "more": {"odd/a.so": ""}}
CANNOT_BE_SENT = {
    "the user's own": ({"url": FROM_A_FOLDER}, "did not come from an index"),
    "conda's": (CONDAS | {"requires": ["under"]}, 'requirements=["odd==1.0", "under==2.0"]'),
    "one of an unknown installer": ({"installer": ""}, "did not come from an index"),
}


@pytest.mark.parametrize("kind", CANNOT_BE_SENT)
def test_what_did_not_come_from_an_index_is_not_looked_up(user, kind):
    how, fix = CANNOT_BE_SENT[kind]
    user.install("odd", "1.0", tag=A_MAC, **how)
    user.install("under", "2.0", **CONDAS)
    user.publish("odd", "1.0", tag=THIS_PLATFORM)
    assert fix in user.refusal(version_of("odd"))
    if "url" in how:
        assert fix in user.refusal(version_of("odd"), requirements=["odd"])
    assert user.index.asked == []


def test_a_package_with_no_wheel_for_the_workers_is_refused(user):
    user.install("odd", "1.0", tag=A_MAC)
    assert "no wheel for the workers was found" in user.refusal(version_of("odd"))


def test_a_strangers_package_of_the_same_name_is_not_used(user):
    user.install("odd", "1.0", tag=A_MAC)
    user.publish("odd", "1.0", tag=THIS_PLATFORM, code="print('something else')")
    # Naming it opens the way to other versions in the index, which are the stranger's too.
    refusal = user.refusal(version_of("odd"), requirements=["odd"])
    assert "the index has other code of that name" in refusal


def test_no_setup_py_is_run(user):
    write_files(user.folder / "raw-1.0", {"setup.py": f"open('{user.folder}/ran', 'w')"})
    sdist = shutil.make_archive(user.index.folder / "raw-1.0", "gztar", user.folder, "raw-1.0")
    user.publish("front", "1.0", [f"raw @ file://{sdist}"])
    assert "no wheel for the workers" in user.refusal("pass", requirements=["raw"])
    assert "not a wheel" in user.refusal("pass", requirements=["front"])
    assert not (user.folder / "ran").exists()


def test_what_the_job_can_do_without_is_left_out_and_said(user):
    user.install("odd", "1.0", tag=A_MAC, url=FROM_A_FOLDER)
    job = """
class Plotted(overhand.Job):
    def plot(self):
        import odd"""
    body = """
if item:
    import odd
try:
    import odd
except Exception:
    return 'without'"""
    driver = "overhand.run(Plotted(), overhand.Pairs([]))"
    finished = user.run(body, top=job, driver=driver)
    assert finished.stdout == '"without"\n'
    assert "may import odd, which the workers lack and cannot be sent" in finished.stderr


def test_a_version_that_differs_is_said_and_can_be_pinned(user):
    user.install("baked", "2.0")
    finished = user.run(version_of("baked"))
    assert finished.stdout == '"1.0"\n'
    assert "The workers ran baked 1.0 (you have 2.0)." in finished.stderr
    assert user.answer(version_of("baked"), requirements=["baked==2.0"]) == "2.0"
    user.install("needy", "1.0", ["baked>=2"], code="from baked import VERSION")
    assert user.answer(version_of("needy")) == "2.0"
    user.install("above", "1.0", ["baked"])
    finished = user.run("import above", requirements=["above @ git+https://127.0.0.1:9/above"])
    assert "The address given for above is not a wheel's" in finished.stderr


def test_a_version_that_differs_beneath_the_workers_package_is_said(user):
    user.install("baked", "1.0", ["beneath"])
    user.install("beneath", "2.0")
    assert "The workers ran beneath 1.0 (you have 2.0)." in user.run("import baked").stderr


def test_the_users_own_build_goes_before_the_workers_one(user):
    user.install("baked", "1.0", url=FROM_A_FOLDER, code="VERSION = 'mine'")
    assert user.answer(version_of("baked")) == "mine"


def test_own_packages_bring_what_they_import_and_no_secret(user, bare):
    """`mine` declares `my-tools`, whose module has another name. Neither declares its library."""
    needs = ["my-tools", "private @ https://ada:a-token@127.0.0.1:9/private.whl"]
    code, secret = "def late():\n    import leaf", {"mine/.env": "a-token"}
    user.install("mine", "1.0", needs, url=FROM_A_FOLDER, code=code, more=secret)
    user.install("leaf", "1.0")
    user.install("twig", "1.0")
    user.python.install_editable("my_tools", project := user.folder / "project")
    write_files(project, {"kit/__init__.py": "import twig", "data/words": "linked"})
    (project / "kit/data").symlink_to("../data")
    (project / "kit/loop").symlink_to("..")
    write_files(user.folder / "work", {"plugin.py": "NAME = 'plugin'"})
    body = """
import mine
mine.late()
kit, plugin = map(__import__, ["kit", "plugin"])
return [open(kit.__path__[0] + "/data/words").read(), plugin.NAME]"""
    assert user.answer(body, requirements=["plugin"]) == ["linked", "plugin"]
    assert user.index.asked == []
    assert not any(b"a-token" in data for data in contents(bare.folder).values())


def test_a_wheel_goes_in_place_of_own_code_that_does_not_fit(user):
    user.python.install_editable("quick", project := user.folder / "project")
    # Too large to send, which is quicker to arrange than compiled for another machine.
    write_files(project, {"quick/__init__.so": ""})
    os.truncate(project / "quick/__init__.so", limits.OWN_PACKAGE_BYTES + 1)
    assert "Build a wheel for the workers" in user.refusal(version_of("quick"))
    user.python.install_editable("plain", other := user.folder / "other", "Requires-Dist: quick\n")
    write_files(other, {"plain/__init__.py": "VERSION = 'plain'"})
    assert user.run(version_of("plain")).stdout == '"plain"\n'  # It never imports the other.
    wheel = make_wheel(user.folder, "quick", "5.0")
    assert user.answer(version_of("quick"), requirements=[str(wheel)]) == "5.0"


def test_pins_are_resolved_together(user):
    user.publish("base", "1.0")
    user.publish("top", "1.0", ["base", "baked; extra == 'more'"])
    user.publish("top", "2.0", ["base>=2"])
    assert user.answer(version_of("top"), requirements=["base==1.0", "top[more]"]) == "1.0"
    refusal = user.refusal("pass", requirements=["base==1.0", "top==2.0"])
    assert "the job needs base==1.0 and top 2.0 needs base>=2" in refusal
    assert "Overhand, which uses it" in user.refusal("pass", requirements=["pyarrow==1.0"])


def test_numpy_batches_say_how_to_get_numpy_if_nobody_has_it(user):
    finished = user.run(
        "pass", driver="overhand.from_items([1]).map_batches(dict, format='numpy').count()"
    )
    assert "The workers do not have numpy. Name its package" in finished.stderr


def test_numpy_1_brings_a_pyarrow_that_accepts_it(user):
    user.install("numpy", "1.26.4")
    user.publish("pyarrow", "25.0.0")
    user.publish("pyarrow", "26.0.0")
    body = "import importlib.metadata, numpy, pyarrow\nreturn importlib.metadata.version('pyarrow')"
    assert int(json.loads(user.run(body).stdout).partition(".")[0]) < 26


def test_a_scripts_block_and_a_wheels_path(user, bare):
    wheel = make_wheel(user.folder, "loose", "4.0")
    user.publish("listed", "1.0")
    user.publish("listed", "2.0")
    address = user.index.url.replace("simple", f"files/{user.publish('guarded', '1.0').name}")
    block = (
        f'# /// script\n# dependencies = ["overhand", "listed<2", "guarded @ {address}"]\n'
        f'# [[tool.uv.index]]\n# url = "{user.index.url}"\n# ///'
    )
    body = "import listed, loose, inspect\n"
    body += "return [listed.VERSION, loose.VERSION, inspect.getsource(sys.modules['__main__'])]"
    *versions, source = user.answer(body, top=block, requirements=[str(wheel)])
    assert versions == ["1.0", "4.0"]
    assert Index.PASSWORD not in source
    assert "overhand" not in user.index.asked
    inline = user.run("return 1", top=block, variables={"OVERHAND_CLUSTER": "inline"})
    assert "listed<2 is not installed" in inline.stderr


def test_a_job_has_its_own_version_of_what_the_engine_uses(user):
    names = ["cloudpickle", "lz4", "msgspec", "psutil", "xxhash", "tenacity"]
    wheels = [str(make_wheel(user.folder, name, "0.1")) for name in names]
    finished = user.run(
        f"return (lambda: [__import__(name).VERSION for name in {names}])()",
        driver="work = lambda item, work=work: work(item)",
        requirements=wheels,
    )
    assert json.loads(finished.stdout) == ["0.1"] * len(names), finished.stderr


def test_two_versions_run_at_once_and_a_late_worker_gets_them(
    user, daemons, workers_python, tmp_path
):
    daemons.master()
    first, gate = add_worker(daemons, workers_python, "--slots", 2), Gate(tmp_path / "gate")
    user.daemons = daemons
    body = f"""
import os, time, two
open(f"{gate.folder}/{{two.VERSION[0]}}.{{os.getpid()}}.arrived", "w").close()
while not os.path.exists("{gate.folder}/open"):
    time.sleep(0.01)
return two.VERSION"""
    wheels = [str(make_wheel(tmp_path, "two", version)) for version in ("1.0", "2.0")]
    clients = [user.start(body, f"job{n}.py", requirements=[wheels[n]]) for n in range(2)]
    wait_until(lambda: len(gate.arrivals()) == 2)
    first.kill()
    add_worker(daemons, workers_python, "--slots", 2, "--packages", "1")
    wait_until(lambda: len(gate.arrivals()) == 4)
    assert len(list(daemons.scratch.glob("*/packages/*"))) == 2  # Both are over its limit.
    gate.open()
    assert [client.communicate()[0] for client in clients] == [b'"1.0"\n', b'"2.0"\n']
    wait_until(lambda: not list(daemons.scratch.glob("*/packages/*")))


def test_each_kind_of_worker_gets_what_it_lacks(user, daemons, workers_python, tmp_path):
    user.install("wanted", "1.0")
    user.daemons, gate = daemons, Gate(tmp_path / "gate")
    daemons.master()
    add_worker(daemons, user.python)
    add_worker(daemons, workers_python)
    body = f"""
import os, time, wanted
open(f"{gate.folder}/a.{{os.getpid()}}.arrived", "w").close()
while not os.path.exists("{gate.folder}/open"):
    time.sleep(0.01)"""
    clients = [user.start(body, f"job{n}.py") for n in range(2)]
    wait_until(lambda: len(gate.arrivals()) == 2)
    gate.open()
    assert [client.communicate()[0] for client in clients] == [b"null\n"] * 2
    assert (installs(daemons), daemons.log.count(": setup")) == (1, 0)


def test_a_damaged_archive_is_sent_again(user, daemons, workers_python):
    user.install("frail", "1.0")
    user.daemons = daemons
    daemons.master()
    first = add_worker(daemons, workers_python)
    assert user.answer(version_of("frail")) == "1.0"
    (archive,) = daemons.folder.glob("store/cache/package-*")
    archive.write_bytes(archive.read_bytes().replace(b"VERSION = '1.0'", b"VERSION = '7.0'"))
    first.terminate()
    first.wait()
    add_worker(daemons, workers_python)
    assert "lost or damaged" in user.run(version_of("frail")).stderr
    assert user.answer(version_of("frail")) == "1.0"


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


def test_a_local_cluster_takes_pins_and_nothing_else(user):
    user.install("mine", "1.0")
    user.publish("mine", "2.0")
    local = {"OVERHAND_CLUSTER": "local"}
    assert user.answer(version_of("mine"), variables=local) == "1.0"
    finished = user.run(version_of("mine"), variables=local, requirements=["mine==2.0"])
    assert finished.stdout == '"2.0"\n'
    assert "The workers ran mine 2.0 (you have 1.0)." in finished.stderr


def test_one_who_uses_uv_gets_its_settings(user):
    for metadata in user.python.site.glob("overhand*-info"):
        metadata.unlink()
    write_files(user.python.site, {"overhand-1.dist-info/INSTALLER": "uv"})
    user.publish("viauv", "1.0", tag=THIS_PLATFORM)
    variables = {
        "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
        "UV_DEFAULT_INDEX": user.index.url,
        "PIP_INDEX_URL": "http://127.0.0.1:9",
    }
    assert user.answer(version_of("viauv"), variables=variables, requirements=["viauv"]) == "1.0"


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ("numpy", "must be a list"),
        (["--index-url=http://127.0.0.1:9"], "neither a name"),
        (["numpy 2"], "neither a name"),
        ([3], "neither a name"),
        (["./tools"], "neither a name"),
        (["tools @ https://ada:secret@127.0.0.1/tools-1-py3-none-any.whl"], "~/.netrc"),
        (["tools @ git+https://ada:secret@127.0.0.1/tools"], "~/.netrc"),
    ],
)
def test_what_is_no_requirement_is_refused(given, problem):
    with pytest.raises(overhand.UsageError, match=problem) as caught:
        overhand.run(overhand.Job(), overhand.Pairs([]), requirements=given, inline=True)
    assert "secret" not in str(caught.value)


def test_requirements_on_the_command_line(write, out):
    arguments = "run", ROOT / "examples/wordcount.py", write("a", "b"), "-o", out, "--inline"
    finished = command(*arguments, "-p", "requirements=pytest[a,b]>=1,<99,absent==1")
    assert "absent==1 is not installed" in finished.stderr
