"""What earlier releases stored still opens, and what this one stores does not change unawares."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
from pathlib import Path

import msgspec
import pytest

import overhand
from overhand import Pairs
from overhand._compose.settings import ClusterSettings
from overhand_master.journal import Journal, database
from released import archives, describe_journal, make_partitions
from released.keys import KEYS, PAIRS
from support.tools import command, leftovers, parts, python, wait_until

TOTALS = ["a\t4", "b\t2", "c\t4"]


@pytest.fixture(params=[1, 2], ids=["7d5a32e", "8fe0577"])
def version(request):
    """Of the journal, in each release."""
    return request.param


since_version_2 = pytest.mark.parametrize("version", [2], ids=["8fe0577"])


@pytest.fixture
def jobs(version, tmp_path, daemons):
    return archives.unpack(version, tmp_path, state=daemons.folder)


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


@since_version_2
def test_partitions_are_read_and_added_to(jobs, tmp_path):
    inline, days = overhand.Client("inline"), tmp_path / "days"
    rows = inline.from_items([{"day": "tue", "n": 3}])
    rows.write(days, overhand.JsonLines(), partition_by="day", overwrite="partitions")
    found = list(inline.read(days, overhand.JsonLines()))
    assert found == [{"day": "mon", "n": 1}, {"day": "tue", "n": 3}]


@pytest.mark.parametrize("format", make_partitions.FORMATS, ids=lambda format: format.suffix)
def test_a_partition_of_8fe0577_is_replaced_by_an_equal_value(format, tmp_path):
    shutil.unpack_archive(Path(make_partitions.__file__).with_name("partitions.tar.gz"), tmp_path)
    inline, column = overhand.Client("inline"), make_partitions.COLUMN
    for name, (_, equal, _) in make_partitions.TABLES.items():
        table = tmp_path / (name + format.suffix)
        rows = inline.from_items([{column: equal, "row": "new"}])
        rows.write(table, format, partition_by=column, overwrite="partitions")
        assert sorted(row["row"] for row in inline.read(table)) == ["neighbour", "new"], name
        assert len(list(table.glob("*=*"))) == 2


@since_version_2
def test_the_settings_of_a_compose_cluster(jobs, tmp_path):
    settings = msgspec.json.decode(
        (tmp_path / "compose-label.json").read_text(), type=ClusterSettings
    )
    assert settings.variables == {"OVERHAND_KEEP": "1GB"}
    assert settings.requirements == "/srv/overhand/requirements.txt"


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


@since_version_2
def test_all_the_outputs_of_a_job_that_was_publishing(jobs, daemons, tmp_path):
    """The first was in place, the second came from a task that was split, and the third is sent."""
    daemons.master()
    result = daemons.client.job(jobs["several"]).wait()
    assert len(result.others) == 2
    first = overhand.Client("inline").read(tmp_path / "shared/first", overhand.Parquet())
    assert list(first) == [{"day": "mon", "n": 1}, {"day": "tue", "n": 2}]
    second = parts(tmp_path / "shared/second")
    assert len(second) > 1
    assert [int(line) for part in second for line in part] == list(range(80))
    assert lines(tmp_path / "third") == ["third"]


@since_version_2
def test_a_cache_stays_for_its_holder(jobs, daemons):
    daemons.master()
    assert len(list(daemons.client.job(jobs["cached"]).wait())) == 3


@since_version_2
def test_kept_work_does_no_harm_and_can_be_cleared(jobs, daemons, tmp_path):
    daemons.master()
    daemons.worker()
    again = daemons.client.run(overhand.Job(), tmp_path / "shared/good.txt", reuse=True)
    assert [line for _, line in again] == ["a 1", "b 2", "a 3", "c 4"]
    wait_until(lambda: all(job.state.is_final for job in daemons.client.jobs()))
    daemons.client.link.kept(is_clearing=True)
    assert [path for path in daemons.folder.glob("store/kept/**/*") if path.is_file()] == []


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
        awaited = {jobs[name] for name in ("undelivered", "iterated", "cached") if name in jobs}
        assert set(upgraded.uncollected()) == awaited
    assert dump(journal)[0] == (database.VERSION,)


def test_a_later_journal_is_refused_and_left_alone(tmp_path):
    with contextlib.closing(sqlite3.connect(journal := tmp_path / "journal.sqlite")) as db:
        db.execute(f"PRAGMA user_version = {database.VERSION + 1}")
    before = journal.read_bytes()
    refused = python("-m", "overhand_master", "--state", tmp_path)
    assert refused.stderr.startswith(f"overhand-master: The journal {journal} is from a later")
    assert (refused.returncode, journal.read_bytes()) == (1, before)


def test_what_the_journal_stores_has_not_changed():
    assert describe_journal.description() == describe_journal.FILE.read_text(), (
        "A stored type has changed. If this version of the journal has been released, raise it and "
        "extend journal/upgrade.py. Then run `make describe-journal`."
    )
