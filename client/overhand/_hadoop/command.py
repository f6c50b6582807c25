"""One run of a mapper, combiner or reducer: feeding it and draining it without a deadlock."""

import os
import re
import selectors
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from overhand_core import limits
from overhand_core.errors import Error, RetryableError

from .lines import ending_in_line_feeds

_READ_BYTES = 64 << 10
_TAIL_BYTES = 2000
_WORD = re.compile(r"""'([^']*)'?|"([^"]*)"?|([^ '"]+)""")


def split_command(command: str) -> list[str]:
    """As Hadoop does: a quote always ends a word, empty words vanish, and nothing is escaped."""
    return list(filter(None, map("".join, _WORD.findall(command))))


class _Lines:
    """Gathers a stream into blocks of whole lines that all end in LF."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def add(self, data: bytes) -> bytes:
        """Empty `data` is the end of the stream."""
        # A final CR may yet turn out to be half of a CRLF.
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        if data and not end:
            self._rest += data
            if len(self._rest) > limits.RECORD_BYTES:
                raise Error(f"The command wrote a line of over {limits.RECORD_BYTES:,} bytes.")
            return b""
        block, self._rest = bytes(self._rest) + data[:end], bytearray(data[end:])
        return ending_in_line_feeds(block)


class Command:
    """A running program. `feed` and `finish` yield what it prints, in blocks of whole lines.

    `report` gets each line of stderr, and returns whether that line was for the engine alone.
    """

    def __init__(
        self,
        role: str,
        text: str,
        folder: Path,
        environment: dict[str, str],
        report: Callable[[str], bool],
        on_progress: Callable[[], object],
    ) -> None:
        self._on_progress = on_progress
        self._name, self._folder, self._report = f"The {role} `{text}`", folder, report
        self._words = split_command(text)
        self._stderr_tail = ""
        self._process = process = self._start(environment)
        assert process.stdin and process.stdout and process.stderr
        self._stdin, self._stderr = process.stdin, process.stderr
        os.set_blocking(self._stdin.fileno(), False)
        self._selector = selectors.DefaultSelector()
        for stream in (process.stdout, process.stderr):
            self._selector.register(stream, selectors.EVENT_READ, _Lines())

    def _start(self, environment: dict[str, str]) -> subprocess.Popen[bytes]:
        program = self._words[0]
        search = os.pathsep.join([str(self._folder), environment.get("PATH", os.defpath)])
        path = shutil.which(self._folder / program if "/" in program else program, path=search)
        if not path:
            raise RetryableError(f"{self._name} cannot start. {_not_found(program)}")
        self._script = Path(path)
        pipe = subprocess.PIPE
        try:
            return subprocess.Popen(
                [path, *self._words[1:]],
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=self._folder,
                env=environment,
            )
        except OSError as error:
            hint = self._hint(did_not_run=True)
            raise RetryableError(f"{self._name} cannot start: {error.strerror}. {hint}") from None

    def feed(self, data: bytes) -> Iterator[bytes]:
        if self._stdin.closed or not data:
            return
        unsent = memoryview(data)
        self._selector.register(self._stdin, selectors.EVENT_WRITE)
        is_listening = True
        while unsent and is_listening:
            for key, _ in self._selector.select():
                self._on_progress()
                if key.data:
                    yield from self._read(key)
                    continue
                try:
                    unsent = unsent[os.write(key.fd, unsent) :]
                except BrokenPipeError:  # The command has read all that it wants, as `head` does.
                    is_listening = False
        self._selector.unregister(self._stdin)
        if not is_listening:
            self._stdin.close()

    def finish(self, must_succeed: bool) -> Iterator[bytes]:
        self._stdin.close()
        while self._selector.get_map():
            for key, _ in self._selector.select():
                self._on_progress()
                yield from self._read(key)
        self._selector.close()
        with self._process:
            status = self._process.wait()
        if status and must_succeed:
            how = (
                f"exit status {status}"
                if status > 0
                else f"signal {-status} ({signal.strsignal(-status)})"
            )
            tail = f"\n\nThe end of its stderr:\n{self._stderr_tail}" if self._stderr_tail else ""
            hint = self._hint(did_not_run=status in (126, 127))
            raise RetryableError(f"{self._name} failed with {how}. {hint}".rstrip() + tail)

    def _read(self, key: selectors.SelectorKey) -> Iterator[bytes]:
        if not (data := os.read(key.fd, _READ_BYTES)):
            self._selector.unregister(key.fileobj)
        block = key.data.add(data)
        if key.fileobj is not self._stderr:
            yield block
            return
        lines = block.decode(errors="replace").split("\n")[:-1]
        if text := "".join(f"{line}\n" for line in lines if not self._report(line)):
            self._stderr_tail = (self._stderr_tail + text)[-_TAIL_BYTES:]
            sys.stderr.write(text)

    def _hint(self, did_not_run: bool) -> str:
        """The usual mistake that this failure looks like, if any."""
        for word in self._words[1:]:
            is_script = re.fullmatch(r"\S+\.(py|sh|awk|pl|rb|R|js)", word)
            if is_script and not (self._folder / word).exists():
                return _not_found(word)
        if not did_not_run:
            return ""
        with self._script.open("rb") as file:
            first_line, name = file.readline(200), self._script.name
        if first_line.startswith(b"\x7fELF"):
            return ""
        if first_line.startswith(b"\xef\xbb\xbf#!"):
            return f"{name} has a BOM before its #! line. Save it as UTF-8 without one."
        if not first_line.startswith(b"#!"):
            return f"{name} has no #! line. Add one, such as #!/usr/bin/env python3."
        if first_line.endswith(b"\r\n"):
            return (
                f"The #! line of {name} ends in CRLF. Save it with LF line ends, as dos2unix does."
            )
        words = first_line[2:].decode(errors="replace").split()
        missing = (
            word for word in words[:2] if not word.startswith("-") and not shutil.which(word)
        )
        return next((f"Its #! line names {word}. {_not_found(word)}" for word in missing), "")


def _not_found(program: str) -> str:
    name = os.path.basename(program)
    if re.fullmatch(r"python[\d.]*", name):
        return f"{program} was not found on the workers. Use python3, or #!/usr/bin/env python3."
    return (
        f"{program} was not found on the workers. If it is a file of yours, it was not shipped: "
        f"add it with -files, and call it {name}, since it lands in the working folder."
    )
