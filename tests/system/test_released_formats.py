"""What earlier releases stored still opens, and what this one stores does not change unawares."""

import contextlib
import json
import os
import re
import sqlite3
from pathlib import Path

import pytest
from msgspec import inspect

import overhand
from overhand import Pairs
from overhand_master.journal import Journal, database, history
from released import version1
from released.describe_journal import description
from released.keys import KEYS, PAIRS
from support.tools import command, leftovers, parts, python, wait_until

TOTALS = ["a\t4", "b\t2", "c\t4"]


@pytest.fixture
def jobs(tmp_path, daemons):
    return version1.unpack(tmp_path, state=daemons.folder)


def lines(folder):
    return sorted(line for part in parts(folder) for line in part)


def dump(journal):
    with contextlib.closing(sqlite3.connect(journal)) as db:
        return [*db.execute("PRAGMA user_version"), *db.iterdump()]


def test_records_of_every_key_type(jobs, tmp_path):
    settings = {"input_format": overhand.Records(), "reducers": 0, "inline": True}
    found = overhand.run(overhand.Job(), tmp_path / "records", **settings)
    assert repr(list(found)) == repr(PAIRS)


def test_stable_hash_of_every_key_type(jobs, tmp_path):
    expected = json.loads((tmp_path / "hashes.json").read_text())
    assert list(map(overhand.stable_hash, KEYS)) == expected


def test_an_output_is_known_by_its_marker(jobs, tmp_path):
    def overwrite():
        overhand.run(overhand.Job(), Pairs([("new", 1)]), out, overwrite=True, inline=True)

    out = tmp_path / "shared/succeeded"
    (out / "mine").touch()
    with pytest.raises(overhand.UsageError, match="holds mine, which no earlier job wrote"):
        overwrite()
    (out / "mine").unlink()
    overwrite()
    assert parts(out) == [["new\t1"]]


def test_a_master_keeps_its_history_and_its_undelivered_outputs(jobs, daemons, tmp_path):
    daemons.master()
    job = {name: daemons.client.job(job_id) for name, job_id in jobs.items()}
    assert [status.id for status in daemons.client.jobs()] == list(jobs.values())
    result = job["succeeded"].wait()
    assert (result.counters["names"], result.counters["map_input_records"]) == (3, 4)
    assert [stage.done for stage in job["succeeded"].status().stages] == [1, 2]
    assert "reading c 4\n" in "".join(entry.text for entry in job["succeeded"].logs())
    with pytest.raises(overhand.JobFailed, match="invalid literal"):
        job["failed"].wait()
    job["undelivered"].wait()
    assert lines(tmp_path / "undelivered") == TOTALS
    assert dict(job["iterated"].wait()) == {"a": 4, "b": 2, "c": 4}


def test_a_master_ends_the_jobs_that_were_under_way(jobs, daemons, tmp_path):
    shared = tmp_path / "shared"
    daemons.master()
    with pytest.raises(overhand.JobFailed, match="Submit it again"):
        daemons.client.job(jobs["unfinished"]).wait()
    listed = command("jobs", "--cluster", daemons.connection_file).stdout
    assert re.search(rf"{jobs['unfinished']} .*failed", listed)
    assert lines(shared / "unfinished") == ["old\t1"]
    for name in ("before", "between", "after"):  # the renames that publish an output
        result = daemons.client.job(jobs[name]).wait()
        assert lines(shared / name) == TOTALS
        assert result.counters["names"] == 3
    chain = daemons.client.job(jobs["between"]).wait()
    assert [step["reduce_input_records"] for step in chain.steps] == [4, 3]
    assert "d four" in (shared / "between/_skipped/records.jsonl").read_text()
    assert not [name for name in os.listdir(shared) if name.startswith(".")]
    wait_until(lambda: leftovers(daemons.folder) == [])


# Dies when the upgrade has done all but commit.
DYING_UPGRADE = """
import os, sqlite3, sys
from overhand_master.journal import Journal
def connect(path, real=sqlite3.connect):
    db = real(path)
    db.set_trace_callback(lambda statement: statement == "COMMIT" and os.kill(os.getpid(), 9))
    return db
sqlite3.connect = connect
Journal(sys.argv[1])
"""


def test_an_upgrade_is_whole_or_not_at_all(jobs, daemons):
    journal = daemons.folder / "journal.sqlite"
    before = dump(journal)
    assert python("-c", DYING_UPGRADE, journal).returncode == -9
    assert dump(journal) == before
    with contextlib.closing(Journal(str(journal))) as upgraded:
        assert set(upgraded.uncollected()) == {jobs["undelivered"], jobs["iterated"]}
    assert dump(journal)[0] == (database.VERSION,)


def test_a_later_journal_is_refused_and_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(journal := tmp_path / "journal.sqlite")) as db:
        db.execute(f"PRAGMA user_version = {database.VERSION + 1}")
    before = journal.read_bytes()
    refused = python("-m", "overhand_master", "--state", tmp_path)
    assert refused.stderr.startswith(f"overhand-master: The journal {journal} is from a later")
    assert (refused.returncode, journal.read_bytes()) == (1, before)


def test_what_the_journal_stores_has_not_changed():
    described = Path(version1.__file__).with_name(f"journal{database.VERSION}.txt")
    assert description() == described.read_text(), (
        "A stored type has changed: raise the version and write a migration. "
        "`python -m released.describe_journal`, in tests/, prints the new version's description."
    )


def test_the_history_keeps_all_that_clients_are_told():
    def fields(kind):
        kind = getattr(kind, "item_type", kind)
        return {one.name: fields(one.type) for one in getattr(kind, "fields", ())}

    for told, stored in history.STORED_AS.items():
        expected = fields(inspect.type_info(told))
        for passing in ("waiting_for", "is_collected"):
            expected.pop(passing, None)
        assert fields(inspect.type_info(stored)) == expected
