"""The Job that stands between the engine and the commands. Its keys and values are bytes."""

import itertools
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from overhand_core.api.job import Job, Pairs, context_of
from overhand_core.audit import PASSING_ENVIRONMENT
from overhand_core.errors import Error
from overhand_core.formats.text import Text
from overhand_core.kernel import Sink, TextSink
from overhand_core.steps.base import Hooks
from overhand_core.steps.job import JobStep

from . import aggregate, shipping
from .command import Command
from .configuration import Variables, as_environment, expanded
from .key_fields import raw_key
from .lines import splitter

AGGREGATE = "aggregate"
_FEED_BYTES = 64 << 10
_VALUES_AT_ONCE = 1000
_LARGEST_SCRIPT = 256 << 10
# These differ between runs that do the same work, and few commands read them.
_FOLDER_PROPERTIES = {
    "mapreduce.input.fileinputformat.inputdir": "input_?dir",
    "mapreduce.output.fileoutputformat.outputdir": "output_?dir",
}


@dataclass(frozen=True)
class CommandSpec:
    """A command, and how its lines are put together and taken apart. No text is the identity."""

    text: str | None
    input_separator: bytes
    output_separator: bytes
    key_fields: int


class StreamingStep(JobStep):
    job: "StreamingJob"
    may_be_cut = False
    packs_files = False
    runs_programs = True

    def hooks(self) -> Hooks:
        job = self.job
        hooks = super().hooks() | {"map_batch": job.map_batch}
        if job.reduce_program.text == AGGREGATE:
            hooks["combine"] = _shrink
        elif job.combine_program.text is not None:
            hooks |= {"combine_group": job.combine_group, "finish_combining": job.finish_combining}
        if job.order:
            hooks["group"] = job.order
        program = job.reduce_program
        separator = program.input_separator if program.text else job.output_separator
        if program.text != AGGREGATE and separator == b"\t":
            hooks["reduce_sink"] = job.reduce_sink
        return hooks

    def what_matters(self, only_maps: bool) -> object:
        """For `reuse`: all that the commands are given, and the programs and paths they name."""
        job = self.job
        programs = [job.map_program, job.combine_program]
        if not only_maps or job.reduce_program.text == AGGREGATE:
            programs.append(job.reduce_program)
        texts = [program.text or "" for program in programs]
        found = [shutil.which(word) for text in texts for word in re.findall(r"[\w.+-]+", text)]
        for path in map(Path, job.files):
            if path.stat().st_size < _LARGEST_SCRIPT:
                texts += path.read_text(errors="replace").splitlines()
        properties = dict(job.properties)
        for name, spelling in _FOLDER_PROPERTIES.items():
            if not any(re.search(spelling, text) for text in texts):
                properties.pop(name, None)
        own = {declared.name: getattr(job, declared.name) for declared in fields(job)}
        own |= {"reduce_program": None, "properties": properties}
        return own, programs, found, [text for text in texts if "/" in text]


@dataclass
class StreamingJob(Job):
    map_program: CommandSpec
    combine_program: CommandSpec
    reduce_program: CommandSpec
    output_separator: bytes
    line_separator: bytes | None  # between key and value, for KeyValueTextInputFormat
    sends_keys: bool  # to the mapper
    must_succeed: bool  # whether a command's exit status counts
    properties: dict[str, str]
    variables: Variables  # from -cmdenv
    phase_variables: dict[str, Variables]  # from -D
    shipped: list[tuple[str, str, bool]]  # side file, name in the working folder, is an archive
    order: Callable[[bytes], Any] | None
    codec: str  # of the output. It may be deflate, which the setting `compression` does not allow.

    _overhand_adapter = StreamingStep
    input_format = Text(encoding=None)
    output_format = Text(encoding=None)

    def setup(self) -> None:
        self._command: Command | None = None
        self._combiner: Command | None = None
        self._reducer_input: Sink | None = None
        self._unsent: list[bytes] = []
        self._unsent_bytes = 0
        self._folder = tempfile.TemporaryDirectory()
        self._side_output = tempfile.TemporaryDirectory()
        for side_file, name, is_archive in self.shipped:
            shipping.place(self.file(side_file), Path(self._folder.name, name), is_archive)
        self._status: str | None = None
        self._map_pairs, self._reduce_pairs = (
            splitter(program.output_separator, program.key_fields)
            for program in (self.map_program, self.reduce_program)
        )

    def map_batch(self, keys: list[Any], values: list[bytes]) -> Pairs:
        program = self.map_program
        if self.line_separator and values:
            pairs = list(splitter(self.line_separator, 1)(b"\n".join(values) + b"\n"))
            keys, values = [key for key, _ in pairs], [value for _, value in pairs]
        if program.text is None:
            return self._mapped([list(zip(keys, values, strict=True))])
        if self.sends_keys:
            values = list(
                map(program.input_separator.join, zip(map(_text, keys), values, strict=True))
            )
        self._command = self._command or self._start("mapper", program)
        return self._mapped(map(self._map_pairs, self._command.feed(b"\n".join([*values, b""]))))

    def finish_map(self) -> Pairs:
        if self.map_program.text is None:
            return None
        command = self._command or self._start("mapper", self.map_program)
        return self._mapped(map(self._map_pairs, self._finish(command)))

    def _mapped(self, blocks: Iterable[Iterable[tuple[Any, bytes]]]) -> Pairs:
        pairs = itertools.chain.from_iterable(blocks)
        if self.reducers:
            return pairs
        return self._lines(pairs if self.map_program.text else ((_text(k), v) for k, v in pairs))

    def _lines(self, pairs: Iterable[tuple[bytes, bytes]]) -> Pairs:
        return zip(itertools.repeat(None), map(self.output_separator.join, pairs))

    def combine_group(self, key: Any, values: Sequence[bytes]) -> Pairs:
        self._combiner = self._combiner or self._start("combiner", self.combine_program)
        blocks = self._send(self._combiner, self.combine_program, key, values)
        return self._pairs_in(blocks) if blocks else None

    def finish_combining(self) -> Pairs:
        command, self._combiner = self._combiner, None
        return self._pairs_in(self._finish(command))

    def reduce(self, key: Any, values: Sequence[bytes]) -> Pairs:
        program = self.reduce_program
        if program.text is None:
            return self._lines(zip(itertools.repeat(_text(key)), values))
        if program.text == AGGREGATE:
            return self._lines([aggregate.aggregate(_text(key), values)])
        self._command = self._command or self._start("reducer", program)
        blocks = self._send(self._command, program, key, values)
        return self._lines(self._pairs_in(blocks)) if blocks else None

    def reduce_sink(self, out: Sink) -> Sink:
        """In place of `reduce` where a tab follows the key, since the kernel writes such lines."""
        if self.reduce_program.text is None:
            return out

        def feed(lines: bytes) -> None:
            self._command = self._command or self._start("reducer", self.reduce_program)
            out.extend("reduce", self._lines(self._pairs_in(self._command.feed(lines))))

        self._reducer_input = TextSink(feed, lambda key, value: b"%s\t%s\n" % (_text(key), value))
        return self._reducer_input

    def finish_reduce(self) -> Pairs:
        """A reducer with no input is not run. Hadoop runs it, and throws its output away."""
        if self._reducer_input:
            self._reducer_input.flush()
        return self._lines(self._pairs_in(self._finish(self._command)))

    def _pairs_in(self, blocks: Iterator[bytes]) -> Iterator[tuple[bytes, bytes]]:
        return itertools.chain.from_iterable(map(self._reduce_pairs, blocks))

    def _send(
        self, command: Command, program: CommandSpec, key: Any, values: Sequence[bytes]
    ) -> Iterator[bytes] | None:
        start = _text(key) + program.input_separator
        if (
            len(values) > _VALUES_AT_ONCE
            or len(start) > _VALUES_AT_ONCE
            or not isinstance(values, list)
        ):
            return self._send_in_parts(command, start, iter(values))
        self._hold(start, values)
        return self._flush(command) if self._unsent_bytes >= _FEED_BYTES else None

    def _send_in_parts(
        self, command: Command, start: bytes, values: Iterator[bytes]
    ) -> Iterator[bytes]:
        count = 1
        while part := list(itertools.islice(values, count)):
            size = self._hold(start, part)
            count = max(min(2 * count, len(part) * _FEED_BYTES // size), 1)
            if self._unsent_bytes >= _FEED_BYTES:
                yield from self._flush(command)

    def _hold(self, start: bytes, values: Sequence[bytes]) -> int:
        lines = b"%s%s\n" % (start, (b"\n" + start).join(values))
        self._unsent.append(lines)
        self._unsent_bytes += len(lines)
        return len(lines)

    def _flush(self, command: Command) -> Iterator[bytes]:
        data, self._unsent, self._unsent_bytes = b"".join(self._unsent), [], 0
        return command.feed(data)

    def _finish(self, command: Command | None) -> Iterator[bytes]:
        if command:
            yield from self._flush(command)
            yield from command.finish(self.must_succeed)
        if names := os.listdir(self._side_output.name):
            raise Error(
                f"The command wrote {names[0]} into $mapreduce_task_output_dir, which is not "
                "supported: only what it prints becomes output."
            )

    def _start(self, role: str, program: CommandSpec) -> Command:
        assert program.text
        sys.audit(PASSING_ENVIRONMENT)
        environment = {
            **os.environ,
            **as_environment(self.properties | self._task_properties()),
            "PWD": self._folder.name,
            "TMPDIR": tempfile.gettempdir(),
        }
        environment |= expanded(self.phase_variables.get(self.task.phase, {}), environment)
        environment |= self.variables
        return Command(
            role,
            program.text,
            Path(self._folder.name),
            environment,
            self._report,
            self._note_progress,
        )

    def _task_properties(self) -> dict[str, str]:
        task, context = self.task, context_of(self)
        cluster_time = f"{int(context.job_id, 16)}_0001"
        name = f"{cluster_time}_{task.phase[0]}_{task.index:06}"
        properties = {
            "mapreduce.job.id": f"job_{cluster_time}",
            "mapreduce.task.id": f"task_{name}",
            "mapreduce.task.attempt.id": f"attempt_{name}_{task.attempt}",
            "mapreduce.task.output.dir": self._side_output.name,
            "mapreduce.task.partition": str(task.index),
            "mapreduce.task.ismap": str(task.phase == "map").lower(),
        }
        if piece := context.range:
            properties["mapreduce.map.input.file"] = piece.file.name
            properties["mapreduce.map.input.start"] = str(piece.start)
            properties["mapreduce.map.input.length"] = str(piece.end - piece.start)
        return properties

    def _note_progress(self) -> None:
        context_of(self).count_calls += 1

    def _report(self, line: str) -> bool:
        """Take a line of stderr, and return whether it was for the engine alone."""
        prefix = self.properties.get("stream.stderr.reporter.prefix", "reporter:")
        if not line.startswith(prefix):
            return False
        kind, _, rest = line.removeprefix(prefix).partition(":")
        if kind == "status":
            if rest != self._status:
                self._status = rest
                print(f"status: {rest.strip()}", file=sys.stderr)
            return True
        found = re.fullmatch(r"([^,]*),([^,]*),([-+]?[0-9]+)", rest.strip())
        if kind != "counter" or not found:
            return False
        self.count(f"{found[1]}.{found[2]}", int(found[3]))
        return True


def _shrink(key: bytes, values: Sequence[bytes]) -> Pairs:
    return zip(itertools.repeat(key), aggregate.shrink(key, values))


def _text(key: Any) -> bytes:
    key = key if type(key) is bytes else raw_key(key)
    return key if type(key) is bytes else b"%d" % key
