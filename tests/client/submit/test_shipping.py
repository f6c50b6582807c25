"""A job's code reaches the workers from wherever it was written."""

import textwrap

import pytest

from support.tools import python

JOB = """
@dataclass(frozen=True)
class Word:
    text: str

class Shout(overhand.Job):
    def map(self, key, text):
        yield Word(helper(text)), Word(text)
"""
RUN = """
result = overhand.run(Shout(), input=overhand.Pairs([(0, "hi")]))
assert list(result) == [(Word("HI"), Word("hi"))], list(result)
assert list(overhand.run(overhand.Job(), input=result)) == list(result)
print("right")
"""
HEAD = "import overhand\nfrom dataclasses import dataclass\n"
HELPER = "def helper(text):\n    return text.upper()\n"


def guarded(code):
    return f"\nif __name__ == '__main__':\n{textwrap.indent(code, '    ')}"


@pytest.fixture
def launch(cluster, write, tmp_path):
    def launch(files, *arguments, stdin=None):
        for name, source in files.items():
            write(name, source)
        cwd = write(".keep", "").parent
        return python(*arguments, cwd=cwd, stdin=stdin, OVERHAND_CLUSTER=cluster.connection_file)

    return launch


PROGRAMS = {
    "a script with a sibling": (
        {"job.py": HEAD + "from tools import helper\n" + JOB + guarded(RUN), "tools.py": HELPER},
        ["job.py"],
    ),
    "a script without a guard": ({"job.py": HEAD + HELPER + JOB + RUN}, ["job.py"]),
    "classes under the guard": ({"job.py": HEAD + HELPER + guarded(JOB + RUN)}, ["job.py"]),
    "a helper under the guard": ({"job.py": HEAD + JOB + guarded(HELPER + RUN)}, ["job.py"]),
    "classes in a function": (
        {
            "job.py": HEAD
            + HELPER
            + "def main():"
            + textwrap.indent(JOB + RUN, " ")
            + guarded("main()")
        },
        ["job.py"],
    ),
    "a script named like a library": (
        {"lz4-job.v2.py": HEAD + HELPER + JOB + guarded(RUN)},
        ["lz4-job.v2.py"],
    ),
    "a package": (
        {
            "pack/__init__.py": "",
            "pack/job.py": HEAD + "from .deep.tools import helper\n" + JOB + guarded(RUN),
            "pack/deep/tools.py": "def helper(x):\n  from . import late\n  return late.helper(x)",
            "pack/deep/late.py": HELPER,
        },
        ["-m", "pack.job"],
    ),
    "a prompt": ({"tools.py": HELPER}, ["-c", HEAD + "from tools import helper\n" + JOB + RUN]),
    "a cached helper at a prompt": (
        {},
        ["-c", f"{HEAD}import functools\n@functools.cache\n{HELPER}{JOB}{RUN}"],
    ),
    "a global that two modules share": (
        {
            "tools.py": "TABLE = {}\ndef load():\n    TABLE['hi'] = 'HI'\n",
            "job.py": f"{HEAD}from tools import TABLE, load\n"
            "def helper(text):\n    load()\n    return TABLE.get(text)\n" + JOB + guarded(RUN),
        },
        ["job.py"],
    ),
    "class attributes, defaults and functions changed at run time": (
        {
            "tools.py": "class Config:\n    times = 2\ndef case(text):\n    return text\n",
            "job.py": f"{HEAD}import tools\nEND = ['?']\ndef helper(text, end=END):\n"
            "    return tools.case(text) * tools.Config.times + end[0]\n"
            + JOB
            + guarded(f"tools.Config.times, tools.case, END[0] = 1, str.upper, ''\n{RUN}"),
        },
        ["job.py"],
    ),
    "a script that reads its arguments as it is imported": (
        {"job.py": f"{HEAD}import sys\nhelper = eval(sys.argv[1])\n{JOB}{guarded(RUN)}"},
        ["job.py", "lambda text: text.upper()"],
    ),
    "globals set at run time": (
        {
            "config.py": "CASE = 'lower'\n",
            "job.py": HEAD
            + "import config\nSUFFIX = {'it': '?'}\n"
            + "def helper(text):\n    return getattr(text, config.CASE)() + SUFFIX['it']\n"
            + JOB
            + guarded("config.CASE = 'upper'\nSUFFIX['it'] = ''\n" + RUN),
        },
        ["job.py"],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_job_in(launch, name):
    files, arguments = PROGRAMS[name]
    finished = launch(files, *arguments)
    warning = "Warning: The job changed TABLE" if name == "a global that two modules share" else ""
    assert (finished.stdout, finished.stderr.partition(".")[0]) == ("right\n", warning)


def test_pairs_of_a_class_that_the_job_never_names(launch):
    code = (
        HEAD + JOB + "print(*overhand.run(overhand.Job(), input=overhand.Pairs([(Word('a'), 1)])))"
    )
    assert launch({}, "-c", code).stdout == "(Word(text='a'), 1)\n"


def test_an_edited_module_is_not_mixed_up_with_its_earlier_self(launch):
    job = HEAD + "from tools import helper\n" + JOB + guarded(RUN)
    assert launch({"job.py": job, "tools.py": HELPER}, "-B", "job.py").stdout == "right\n"
    assert (
        "Word(text='Hi')"
        in launch({"tools.py": HELPER.replace("upper", "title")}, "-B", "job.py").stderr
    )


def test_a_notebooks_traceback_has_its_source(launch):
    cell = (
        HEAD
        + "class Bad(overhand.Job):\n    def map(self, key, value):\n        yield key, 1 / value\n"
    )
    code = (
        f"import linecache; cell = {cell!r}\n"
        "linecache.cache['<cell 1>'] = (0, None, cell.splitlines(True), '<cell 1>')\n"
        "exec(compile(cell, '<cell 1>', 'exec'))\n"
        "overhand.run(Bad(), input=overhand.Pairs([(0, 0)]))"
    )
    assert "yield key, 1 / value" in launch({}, "-c", code).stderr


def test_a_module_that_runs_a_job_on_import_is_told_so(launch):
    finished = launch({"eager.py": HEAD + HELPER + JOB + RUN}, "-c", "import eager")
    assert 'Put those lines under `if __name__ == "__main__":`' in finished.stderr
