"""Packages follow a job from a client to workers that have another Python environment."""

import json
import os
import py_compile
import shutil
import sysconfig

import pytest

import overhand
from overhand_core import limits
from support.jobs import Gate
from support.packages import (
    A_MAC,
    THIS_PLATFORM,
    Index,
    User,
    add_worker,
    make_wheel,
    write_files,
)
from support.tools import ROOT, command, contents, wait_until

FROM_A_FOLDER = json.dumps({"url": "file:///somewhere", "dir_info": {}})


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
sent = sorted(each.name for each in m.distributions(path=[os.path.dirname(trunk.__path__[0])]))
return [trunk.leaf.VERSION, words, subprocess.getoutput("trunk-tool"), sent]"""
    # Only the client runs what is under the guard. Any other import is wanted, even in `plot`.
    expected = ["late", "leaf", "plots", "trunk"]
    before = installs(bare)
    for _ in range(2):
        assert user.answer(body, **parts) == ["2.0", "data", "ran", expected]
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
    assert fix in user.refusal("pass", top="import odd")
    if "url" in how:
        assert fix in user.refusal(version_of("odd"), requirements=["odd"])
    assert user.index.asked == []


def test_a_package_with_no_wheel_for_the_workers_is_refused(user):
    user.install("odd", "1.0", tag=A_MAC)
    assert "no wheel for the workers was found" in user.refusal("pass", top="import odd")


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


def test_an_import_in_a_function_is_not_refused_at_submit_but_the_failure_says_why(user):
    user.install("odd", "1.0", tag=A_MAC)
    stderr = user.run(version_of("odd")).stderr
    assert "overhand.JobFailed" in stderr and "No module named 'odd'" in stderr
    assert "may import odd, which the workers lack and cannot be sent" in stderr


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
    refusal = user.refusal(version_of("quick"), requirements=["quick"])
    assert "Build a wheel for the workers" in refusal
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
