"""Nothing is relied on, and no older copy goes, before the new one is synced."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

import overhand
from overhand import Pairs
from overhand_master.journal import Journal
from overhand_master.scheduler.effects import Effects, Remove
from overhand_master.scheduler.rows import PROGRESS, Key, StageRow
from support.tools import python

AUDIT = Path(__file__).parents[2] / "support" / "disk_audit.py"
JOB = """
import overhand
class Sorted(overhand.Job):
    reducers = 1
    split_size = 2
    def folder(self, key, value):
        return "inner"
"""


class Audit:
    """What the audited processes did to the disk, in order."""

    def __init__(self, folder):
        self._log = folder / "audit"

    def program(self, module):
        return [sys.executable, "-P", AUDIT, self._log, module]

    def events(self):
        return [" ".join(json.loads(line)).strip() for line in self._log.read_text().splitlines()]

    def assert_order(self, *patterns):
        """A list stands for events that come in any order."""
        events, start = self.events(), 0
        for group in patterns:
            places = []
            for pattern in group if isinstance(group, list) else [group]:
                found = [n for n, event in enumerate(events) if re.fullmatch(pattern, event)]
                places.append(next((n for n in found if n >= start), None))
                assert places[-1] is not None, f"no {pattern} after {events[start - 1]}"
            start = max(places) + 1


@pytest.fixture
def audit(tmp_path):
    return Audit(tmp_path)


@pytest.fixture
def overwrite(audit, write, out):
    """Replace an earlier output, from an audited client."""

    def overwrite(*options):
        overhand.run(overhand.Job(), Pairs([("old", 1)]), out, inline=True)
        arguments = "run", write("job.py", JOB), write("t", "a\n" * 8), "-o", out, "--overwrite"
        finished = python(*audit.program("overhand")[1:], *arguments, *options)
        assert finished.returncode == 0, finished.stderr

    return overwrite


def replacement(out):
    staging = rf"{out.parent}/\.out\.overhand-\w+"
    contents = ["/inner/part-r-00000.*", "/inner", "/_SUCCESS", ""]
    return [
        [f"sync {staging}/new{name}" for name in contents],
        f"rename {out} {staging}/old",
        f"rename {staging}/new {out}",
        f"sync {out.parent}",
    ], f"delete {staging}"


def test_inline(audit, overwrite, out):
    overwrite("--inline")
    publishing, deleting = replacement(out)
    audit.assert_order(*publishing, deleting)


def test_one_partition(audit, write, out, monkeypatch):
    rows = overhand.Client("inline").from_items([{"day": 1, "n": 1}, {"day": 2, "n": 2}])
    rows.write(out, overhand.JsonLines(), partition_by="day")
    program = write(
        "again.py",
        f"""
import overhand
rows = overhand.Client("inline").from_items([{{"day": 2, "n": 3}}])
rows.write({str(out)!r}, overhand.JsonLines(), partition_by="day", overwrite="partitions")
""",
    )
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(program))
    finished = python(*audit.program("again")[1:])
    assert finished.returncode == 0, finished.stderr
    staging = rf"{out.parent}/\.out\.overhand-\w+"
    audit.assert_order(
        [f"sync {staging}/{name}" for name in ("only", "new/day=2/part.*", "new/day=2")],
        f"sync {staging}/switching",
        f"rename {staging}/new/day=2 {staging}/old",  # after the swap, which Python does not see
        f"sync {out}",
        f"delete {staging}",
    )


def test_on_a_cluster(audit, overwrite, daemons, out):
    daemons.master(program=audit.program("overhand_master"))
    daemons.worker(program=audit.program("overhand_worker"))
    overwrite("--cluster", daemons.connection_file)
    publishing, deleting = replacement(out)
    audit.assert_order(
        "commit FULL",  # The job is accepted.
        r"sync .*/\.out\.overhand-\w+/[^/]*\d",  # the reducer's file, before it is reported
        "commit FULL",  # It is to be published.
        *publishing,
        "commit FULL",  # It has been.
        deleting,
        "commit FULL ended",
    )
    events = audit.events()
    assert events.count("commit FULL") <= 4  # The last is for a worker that is slow to forget it.
    assert events.count("commit NORMAL") >= 8  # for the maps


def test_through_the_store(audit, overwrite, daemons, out):
    daemons.master("--share", daemons.folder / "nothing", program=audit.program("overhand_master"))
    daemons.worker()
    overwrite("--cluster", daemons.connection_file)
    cache = daemons.folder / "store" / "cache"
    publishing, deleting = replacement(out)
    audit.assert_order(
        rf"sync {cache}/\.\w+",
        rf"rename {cache}/\.\w+ {cache}/\w+",
        f"sync {cache}",
        "commit FULL",
        rf"sync {cache}/\.result-.*/new/inner/part-r-00000.*",
        "commit FULL ended",
        *publishing,
        deleting,
        "commit FULL",
        rf"delete {cache}/result-\w+",
    )


def test_what_cannot_outlive_a_power_cut_is_not_synced(audit, daemons):
    options = {"stdin": subprocess.PIPE, "program": audit.program("overhand_master")}
    daemons.master("--temporary", **options)
    daemons.worker("--temporary", **options | {"program": audit.program("overhand_worker")})
    before = len(audit.events())
    assert list(daemons.client.run(overhand.Job(), Pairs([(1, 2)]))) == [(1, 2)]
    events = audit.events()[before:]
    assert not [event for event in events if event.startswith("sync")]
    assert {event.split()[1] for event in events if event.startswith("commit")} == {"OFF"}


class Chatty(overhand.Job):
    reducers = 0

    def map(self, key, lines):
        for line in range(lines):
            print(line, flush=True)
            time.sleep(0.001)  # so that each reaches the master by itself
        return ()


def test_prints_share_their_commits(audit, daemons):
    daemons.master(program=audit.program("overhand_master"))
    daemons.worker()
    handle = daemons.client.submit(Chatty(), Pairs([(0, 500)]))
    printed = "".join(entry.text for entry in handle.logs(follow=True))
    assert printed.split() == list(map(str, range(500)))
    assert audit.events().count("commit NORMAL") < 200


def test_the_journal_is_synced_before_files_between_steps_go(tmp_path):
    journal, statements = Journal(str(tmp_path / "journal")), []
    journal._db.set_trace_callback(statements.append)
    finished = {Key("job", 1, PROGRESS): StageRow(finished_at=1)}
    journal.write(Effects(changes=finished))
    assert "PRAGMA synchronous = FULL" not in statements
    journal.write(Effects(changes=finished, commands=[Remove(("spent",))]))
    assert "PRAGMA synchronous = FULL" in statements
    journal.close()
