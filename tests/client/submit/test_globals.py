"""A task sees each global as it was at submit, or else the job is refused by the global's name."""

import textwrap

import pytest

from support.tools import python

HEAD = """
import collections, functools, os, queue, sqlite3, threading
import overhand
import texts
"""
TEXTS = """
tokenize = str.split
def length(text):
    return len(tokenize(text))
class Rules:
    def limit(self):
        return 1
    @staticmethod
    def case(text):
        return text
"""


@pytest.fixture
def launch(cluster, write):
    def launch(top, expression, change):
        write("texts.py", TEXTS)
        main = f"{change}\nprint(*overhand.from_items([0]).map(look))"
        source = f"{HEAD}{top}\ndef look(_):\n    return {expression}\n"
        source += f"if __name__ == '__main__':\n{textwrap.indent(main, '    ')}\n"
        script = write("job.py", source)
        return python(script, cwd=script.parent, OVERHAND_CLUSTER=cluster.connection_file)

    return launch


SEEN = {
    "a defaultdict with a lambda": (
        "T = collections.defaultdict(lambda: 1)",
        "T['gale'], T['calm']",
        "T['gale'] = 8",
        (8, 1),
    ),
    "its factory": ("T = collections.defaultdict(int)", "T[0]", "T.default_factory = list", []),
    "a large array": ("import numpy\nT = numpy.zeros(4_500_000)", "T[7]", "T[7] += 0.5", 0.5),
    "an equal value of another type": ("T = {'n': 1}", "T['n']", "T['n'] = 1.0", 1.0),
    "a replaced function": (
        "",
        "texts.length('a,b,c')",
        "texts.tokenize = lambda text: text.split(',')",
        3,
    ),
    "a replaced method": ("", "texts.Rules().limit()", "texts.Rules.limit = lambda self: 2", 2),
    "a replaced static method": (
        "",
        "texts.Rules.case('a')",
        "texts.Rules.case = staticmethod(lambda text: text.upper())",
        "A",
    ),
    "a special method": ("", "str(texts.Rules())", "texts.Rules.__str__ = lambda self: 'r'", "r"),
    "a default": ("def f(n=1): return n", "f()", "f.__defaults__ = (2,)", 2),
    "an object with a lock, that importing makes anew each time": (
        "class Own: pass\nT = Own()\nT.lock, T.pid, T.n = threading.Lock(), os.getpid(), 1",
        "T.lock.locked(), T.n",
        "T.n = 2",
        (False, 2),
    ),
    "a replaced import": ("from os.path import basename", "basename('a/b')", "basename = len", 3),
    "a lambda that shares its module's globals": (
        "N = 0\nT = {'n': lambda: N}\ndef bump():\n    global N\n    N += 1",
        "bump() or T['n']()",
        "N = 4",
        5,
    ),
    "a marker": ("NONE = object()\nT = {'a': NONE}", "T['a'] is NONE", "pass", True),
    "the environment": ("ENV = os.environ", "ENV is os.environ", "pass", True),
    "an unchanged lock": ("T = {'n': 1, 'lock': threading.Lock()}", "T['n']", "pass", 1),
    "a connection that was only read": (
        "DB = sqlite3.connect(':memory:')",
        "DB.execute('select 2').fetchone()",
        "DB.execute('select 1')",
        (2,),
    ),
}
REFUSED = {
    "a table with a lock": ("T = {'n': 1, 'lock': threading.Lock()}", "T['n']", "T['n'] = 2"),
    "an object with a queue": (
        "class Own: pass\nT = Own()\nT.queue, T._n = queue.Queue(), 1",
        "T._n",
        "T._n = 2",
    ),
    "a queue": ("T = queue.Queue()", "T.qsize()", "T.put(1)"),
    "a generator": ("T = (n for n in range(9))", "next(T)", "next(T)"),
    "a database": (
        "T = sqlite3.connect(':memory:')\nT.execute('create table t (n)')",
        "T.execute('select count(*) from t').fetchone()",
        "T.execute('insert into t values (1)')",
    ),
    "an array that is too large": ("import numpy\nT = numpy.zeros(33_000_000)", "T[7]", "T[7] = 1"),
}


@pytest.mark.parametrize("name", SEEN)
def test_a_task_sees(launch, name):
    *program, expected = SEEN[name]
    finished = launch(*program)
    assert finished.stdout == f"{expected}\n", finished.stderr


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_sent_is_refused_only_if_it_has_changed(launch, name):
    top, expression, change = REFUSED[name]
    assert "job.T is not what importing its module makes" in launch(top, expression, change).stderr
    unchanged = launch(top, expression, "pass")
    assert unchanged.returncode == 0, unchanged.stderr


def test_a_function_that_is_wrapped_under_its_own_name_is_refused(launch):
    change = "texts.length = functools.wraps(texts.length)(lambda text: 9)"
    assert "texts.length is not what" in launch("", "texts.length('a')", change).stderr


def test_one_that_only_a_computed_name_leads_to_is_refused_as_it_is_used(launch):
    top, change = "T = {'n': 1, 'lock': threading.Lock()}\nU = {'n': 3}", "T['n'] = 2"
    assert "job.T is not what" in launch(top, "globals()[chr(84)]['n']", change).stderr
    assert launch(top, "globals()[chr(85)]['n']", change).stdout == "3\n"


def test_a_module_that_only_the_driver_loads_is_imported_only_if_a_task_asks(launch, write):
    write("kit/__init__.py", ""), write("kit/small.py", "")
    write("kit/large.py", "class Own: pass\nOWN, N = Own(), 1\ndef n(): return N, OWN")
    top = "import importlib, sys, kit.small\nNAME = 'KIT.LARGE'.lower()"
    asks = "NAME in sys.modules, importlib.import_module(NAME).n()[0]"
    assert launch(top, asks, "importlib.import_module(NAME).N = 2").stdout == "(False, 2)\n"
