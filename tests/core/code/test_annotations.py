"""Annotations may name what is not there, which from Python 3.14 needs no import to allow it."""

import sys

import pytest

from support.tools import command, parts, python

HEAD = "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"
HEAD += """
import dataclasses, typing
import overhand
if typing.TYPE_CHECKING:
    from overhand import Dataset
    from nowhere import Absent
"""
DEFINITIONS = """
@dataclasses.dataclass
class Scales(overhand.Job):
    by: int = 2
    unused: Absent | None = None
    row: typing.ClassVar[Row]
    def map(self, offset: Absent, line: str) -> list[Absent]:
        yield line, Row(len(line)).times(self.by)

class Row(typing.NamedTuple):
    size: int
    unused: Absent = None
    def times(self, by: Absent) -> int:
        return self.size * by

class Plain:
    size: int

def boxed(line: Absent) -> typing.Absent:
    class Box:
        def size(self) -> Absent:
            return len(line)
    return Box()

def sizes(lines: Dataset[Absent]):
    boxes = lines.map(boxed).sort(lambda box: 0)
    return boxes.map(lambda box: [box.size(), *typing.get_type_hints(Plain)])
"""
MAIN = """
overhand.run(Scales(), "lines", "out", overwrite=True, reuse=True)
print(*overhand.read("out"), *sizes(overhand.read("lines")))
"""
GUARDED = "if __name__ == '__main__':" + MAIN.replace("\n", "\n    ")


@pytest.mark.parametrize("main", [MAIN, GUARDED], ids=["by value", "imported"])
def test_in_a_script(cluster, write, main):
    write("lines", "abc\n")
    script = write("script.py", HEAD + DEFINITIONS + main)
    finished = python(script, cwd=script.parent, OVERHAND_CLUSTER=cluster.connection_file)
    assert finished.stdout == "abc\t6 [3, 'size']\n", finished.stderr


@pytest.mark.parametrize(
    ("name", "options", "line"),
    [("Scales", ["-p", "by=3"], "abc\t9"), ("sizes", [], '[3, "size"]')],
)
def test_on_the_command_line(write, out, name, options, line):
    script, lines = write("script.py", HEAD + DEFINITIONS), write("lines", "abc\n")
    finished = command("run", f"{script}:{name}", lines, "-o", out, "--inline", *options)
    assert parts(out) == [[line]], finished.stderr
