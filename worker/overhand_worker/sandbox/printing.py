"""Collecting what a task process prints, up to a limit for each attempt."""

import asyncio
import codecs
import contextlib
import os
import re
from collections.abc import Callable, Iterator

ATTEMPT_LOG_CHARACTERS = 1 << 20
_READ_BYTES = 64 << 10
_TAIL_CHARACTERS = 4_000
# The lines of a crash dump that are about Overhand and not about the hook.
_NOISE = re.compile(
    r'^(  File "(.*/overhand_(core|worker)/|<frozen ).*", line \d+ in |Extension modules: ).*\n',
    re.MULTILINE,
)

OnPrint = Callable[[str, bool], object]  # takes text, and whether it went to stderr


class _CapturedStream:
    def __init__(self, fd: int, is_stderr: bool) -> None:
        self.fd, self.is_stderr = fd, is_stderr
        self.decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self.unfinished_line = ""


class OutputCapture:
    def __init__(self, stdout: int, stderr: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._streams = _CapturedStream(stdout, False), _CapturedStream(stderr, True)
        self._deliver: OnPrint | None = None
        self._room = 0
        self._stderr_tail = ""
        for stream in self._streams:
            os.set_blocking(stream.fd, False)
            self._loop.add_reader(stream.fd, self._read, stream)

    @contextlib.contextmanager
    def to(self, deliver: OnPrint) -> Iterator[None]:
        """For the length of one attempt, pass on whole lines, and whether they are stderr's."""
        self._deliver, self._room, self._stderr_tail = deliver, ATTEMPT_LOG_CHARACTERS, ""
        try:
            yield
        finally:
            self._catch_up()
            self._deliver = None

    def stderr_tail(self) -> str:
        self._catch_up()
        tail = _NOISE.sub("", self._stderr_tail).strip()
        return f"\n\nIts last words on stderr:\n{tail}" if tail else ""

    def close(self) -> None:
        for stream in self._streams:
            self._loop.remove_reader(stream.fd)
            os.close(stream.fd)

    def _catch_up(self) -> None:
        for stream in self._streams:
            self._read(stream)  # One read empties a pipe.
            self._pass_on(stream.unfinished_line, stream.is_stderr)
            stream.unfinished_line = ""

    def _read(self, stream: _CapturedStream) -> None:
        try:
            data = os.read(stream.fd, _READ_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._loop.remove_reader(stream.fd)
        text = stream.decode(data)
        if stream.is_stderr:
            self._stderr_tail = (self._stderr_tail + text)[-_TAIL_CHARACTERS:]
        text = stream.unfinished_line + text
        end = len(text) if len(text) > _READ_BYTES else text.rfind("\n") + 1
        stream.unfinished_line = text[end:]
        self._pass_on(text[:end], stream.is_stderr)

    def _pass_on(self, text: str, is_stderr: bool) -> None:
        text = _NOISE.sub("", text) if is_stderr else text
        if text and self._deliver and self._room > 0:
            self._room -= len(text)
            self._deliver(text, is_stderr)
            if self._room <= 0:
                self._deliver("\n[This task's log is full. The rest of it is dropped.]\n", True)
