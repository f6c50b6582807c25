"""Hadoop's -D properties: their older names, and which of them would change a result."""

import re
from collections.abc import Iterator

from overhand_core.errors import UsageError

# Each current name, with its older spelling.
_OLDER_NAME = {
    "mapreduce.job.reduces": "mapred.reduce.tasks",
    "mapreduce.job.maps": "mapred.map.tasks",
    "mapreduce.job.name": "mapred.job.name",
    "mapreduce.job.id": "mapred.job.id",
    "mapreduce.job.partitioner.class": "mapred.partitioner.class",
    "mapreduce.job.output.key.comparator.class": "mapred.output.key.comparator.class",
    "mapreduce.job.cache.files": "mapred.cache.files",
    "mapreduce.job.cache.archives": "mapred.cache.archives",
    "mapreduce.map.output.key.field.separator": "map.output.key.field.separator",
    "mapreduce.partition.keypartitioner.options": "mapred.text.key.partitioner.options",
    "mapreduce.partition.keycomparator.options": "mapred.text.key.comparator.options",
    "mapreduce.output.textoutputformat.separator": "mapred.textoutputformat.separator",
    "mapreduce.output.fileoutputformat.compress": "mapred.output.compress",
    "mapreduce.output.fileoutputformat.compress.codec": "mapred.output.compression.codec",
    "mapreduce.output.fileoutputformat.outputdir": "mapred.output.dir",
    "mapreduce.input.fileinputformat.inputdir": "mapred.input.dir",
    "mapreduce.input.fileinputformat.split.minsize": "mapred.min.split.size",
    "mapreduce.input.fileinputformat.split.maxsize": "mapred.max.split.size",
    "mapreduce.input.keyvaluelinerecordreader.key.value.separator": (
        "key.value.separator.in.input.line"
    ),
    "mapreduce.map.env": "mapred.map.child.env",
    "mapreduce.reduce.env": "mapred.reduce.child.env",
    "mapreduce.map.maxattempts": "mapred.map.max.attempts",
    "mapreduce.reduce.maxattempts": "mapred.reduce.max.attempts",
    "mapreduce.map.speculative": "mapred.map.tasks.speculative.execution",
    "mapreduce.reduce.speculative": "mapred.reduce.tasks.speculative.execution",
    "mapreduce.task.timeout": "mapred.task.timeout",
    "mapreduce.map.input.file": "map.input.file",
    "mapreduce.map.input.start": "map.input.start",
    "mapreduce.map.input.length": "map.input.length",
    "mapreduce.task.id": "mapred.tip.id",
    "mapreduce.task.attempt.id": "mapred.task.id",
    "mapreduce.task.output.dir": "mapred.work.output.dir",
    "mapreduce.task.partition": "mapred.task.partition",
    "mapreduce.task.ismap": "mapred.task.is.map",
}
_CURRENT_NAME = {old: name for name, old in _OLDER_NAME.items()}
_HADOOPS_OWN = ("mapred.", "mapreduce.", "stream.", "textinputformat.", "io.compression.", "map.")
_CHANGES_THE_RESULT = re.compile(
    r".*\.class(es)?|.*\.groupfn.*|textinputformat\..*|.*failures\.(max)?percent|.*\.skip\..*"
    r"|.*line(record)?reader\..*length|.*linespermap|.*fieldsel.*|.*key\.value\.fields\.spec"
    r"|.*output\.basename|.*lazyoutput.*|.*totalorder.*|io\.compression\.codecs|stream\..*"
)
_HARMLESS = re.compile(
    r"stream\.(joindelay\.milli|tmpdir|jobconf\.truncate\.limit|numinputspecs|.*input\.ignoreKey)"
    r"|.*\.(collector|plugin|shuffle)\..*class(es)?"
)
_ASSIGNMENT = re.compile(r"(?:^|,)\s*([A-Za-z_]\w*)=([^,]*)")
_REFERENCE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}")

Variables = dict[str, str]  # of a command's environment


class Configuration:
    """Remembers what has been read, so that whatever is left can be judged."""

    def __init__(self, assignments: list[str]) -> None:
        self.values: dict[str, str] = {}
        self._spelling: dict[str, str] = {}
        self._read: set[str] = set()
        for name, value in named_values("-D", assignments):
            current = _CURRENT_NAME.get(name, name)
            self.values[current], self._spelling[current] = value, name

    def text(self, name: str, default: str = "") -> str:
        self._read.add(name)
        return self.values.get(name, default)

    def separator(self, name: str, may_be_empty: bool = False) -> bytes:
        value = self.text(name, "\t")
        if "\n" in value or "\r" in value or not (value or may_be_empty):
            raise self.refusal(name, "it cannot be empty or hold a line break")
        return value.encode(errors="surrogateescape")

    def number(self, name: str, default: int) -> int:
        if not (value := self.text(name, str(default)).strip()).isdecimal():
            raise self.refusal(name, "it must be a whole number")
        return int(value)

    def flag(self, name: str, default: bool) -> bool:
        return {"true": True, "false": False}.get(self.text(name).strip().lower(), default)

    def variables(self, phase: str) -> Variables:
        """For the tasks of one phase. Its own list takes the place of the list for both."""
        listed = self.text(f"mapreduce.{phase}.env") or self.text("mapred.child.env")
        variables = dict(_ASSIGNMENT.findall(listed))
        prefix = f"mapreduce.{phase}.env."
        for name in self.values:
            if name.startswith(prefix):
                variables[name.removeprefix(prefix)] = self.text(name)
        return variables

    def refusal(self, name: str, why: str) -> UsageError:
        given = f"{self._spelling.get(name, name)}={self.values.get(name)}"
        return UsageError(f"-D {given} is not supported: {why}.")

    def refuse_the_unread(self) -> None:
        """The rest only tunes the JVM, YARN or HDFS, or is the job's own."""
        for name in self.values.keys() - self._read:
            is_hadoops = name.startswith(_HADOOPS_OWN) and not _HARMLESS.fullmatch(name)
            if is_hadoops and _CHANGES_THE_RESULT.fullmatch(name):
                raise self.refusal(name, "it would change the result, so it cannot be ignored")


def as_environment(properties: dict[str, str]) -> Variables:
    """Under every spelling, with an underscore for each character that a shell would not take."""
    return {
        re.sub(r"[^A-Za-z0-9]", "_", spelling): value
        for name, value in properties.items()
        for spelling in (name, _OLDER_NAME.get(name, name))
    }


def expanded(variables: Variables, environment: Variables) -> Variables:
    """With each $NAME or ${NAME} taken from the environment, and empty if it is not there."""
    return {
        name: _REFERENCE.sub(lambda found: environment.get(found[1] or found[2], ""), value)
        for name, value in variables.items()
    }


def named_values(option: str, assignments: list[str]) -> Iterator[tuple[str, str]]:
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not name or not equals:
            raise UsageError(f"{option} takes NAME=VALUE, not {assignment}.")
        yield name, value
