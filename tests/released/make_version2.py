"""Made `version2.tar.gz`, with commit 8fe0577 installed: python -m released.make_version2

It works in /srv/overhand, and leaves a master killed with a job in each state. The cluster's keys,
the jobs' code and their packages are left out of the archive.
"""

import json
import os
import shutil
import socket
import sqlite3
import sys
import tarfile
import threading
import time
from pathlib import Path

import overhand
from overhand._compose.settings import Settings
from released.keys import KEYS, PAIRS
from released.make_version1 import MASTER, ROOT, SHARED, WORKER, Totals, without_owner
from support.daemons import Daemons
from support.tools import wait_until

# Publishing also stops for good between the two outputs of one job.
MASTER = MASTER.replace(
    "    if (\n", '    if (\n        ("/.second." in source and source.endswith("/new")) or\n'
)


def slowly(number):
    """Slow enough that its task is split, so that the parts have to be numbered again."""
    time.sleep(0.1)
    return number


def make_files():
    inline = overhand.Client("inline")
    records = {"output_format": overhand.Records(), "reducers": 0}
    inline.run(overhand.Job(), overhand.Pairs(PAIRS), ROOT / "records", **records)
    (ROOT / "hashes.json").write_text(json.dumps(list(map(overhand.stable_hash, KEYS))))
    rows = inline.from_items([{"day": "mon", "n": 1}, {"day": "tue", "n": 2}])
    rows.write(ROOT / "days", overhand.JsonLines(), partition_by="day")
    variables = {"OVERHAND_KEEP": "1GB"}
    settings = Settings(variables, f"{ROOT}/.env", variables, f"{ROOT}/requirements.txt")
    (ROOT / "compose-label.json").write_text(settings.label())


def make_state(daemons):
    """Return the jobs' ids, and a cached dataset, which lasts only while it is referred to."""
    good, bad = SHARED / "good.txt", SHARED / "bad.txt"
    good.write_text("a 1\nb 2\na 3\nc 4\n")
    bad.write_text("a 1\nb 2\na 3\nc 4\nd four\n")
    time.sleep(3)  # Work on a file that has only just changed is not kept.
    daemons.master("--share", SHARED, program=[sys.executable, "-c", MASTER])
    daemons.worker("--slots", 2, program=[sys.executable, "-P", "-c", WORKER])
    client = daemons.client
    jobs = {}

    def note(name):
        jobs[name] = client.jobs()[-1].id

    def replace(name, job, path=good, **settings):
        overhand.run(overhand.Job(), overhand.Pairs([("old", 1)]), SHARED / name, inline=True)
        jobs[name] = client.submit(job, path, SHARED / name, overwrite=True, **settings).id

    def write_until_stuck(name, writes):
        """A pipeline's action waits for its job, so it is left waiting on a thread."""
        stuck = daemons.log.count("stuck")
        threading.Thread(target=overhand.write_all, args=[writes], daemon=True).start()
        wait_until(lambda: daemons.log.count("stuck") > stuck)
        note(name)

    jobs["succeeded"] = client.run(Totals(), good, SHARED / "succeeded").id
    jobs["reusable"] = client.run(overhand.Job(), good, SHARED / "reusable", reuse=True).id
    jobs["failed"] = client.submit(Totals(), bad, max_attempts=1).id
    jobs["undelivered"] = client.submit(Totals(), good, ROOT / "undelivered").id
    jobs["iterated"] = client.submit(Totals(), good).id
    cached = client.from_items(range(3)).cache()
    note("cached")
    replace("before", Totals())
    replace(
        "between", overhand.chain(Totals(), overhand.Job()), bad, reducers=2, skip_bad_records=1
    )
    replace("after", Totals())
    wait_until(lambda: daemons.log.count("stuck") == 3)
    wait_until(lambda: sum(job.state.is_final for job in client.jobs()) == 6)

    numbers = client.from_items(range(80)).map(slowly)
    rows = client.from_items([{"day": "mon", "n": 1}, {"day": "tue", "n": 2}])
    writes = [
        rows.write(SHARED / "first", overhand.Parquet(), partition_by="day", lazy=True),
        numbers.write(SHARED / "second", lazy=True),
        client.from_items(["third"]).write(ROOT / "third", lazy=True),
    ]
    write_until_stuck("several", writes)
    assert "has shed" in daemons.log
    replace("unfinished", Totals(seconds=3600))
    wait_until(lambda: client.jobs()[-1].state == "running")
    return jobs, cached


def main():
    socket.gethostname = lambda: "client"
    SHARED.mkdir(parents=True)
    make_files()
    with Daemons(state := ROOT / "state") as daemons:
        jobs, _cached = make_state(daemons)
        for process in daemons.processes:  # before the client can give up its cache
            process.kill()
            process.wait()
        (ROOT / "jobs.json").write_text(json.dumps(jobs))
        journal = sqlite3.connect(state / "journal.sqlite")
        journal.execute("VACUUM")
        journal.close()
        shutil.rmtree(state / "scratch", ignore_errors=True)
        for name in ("identity.json", "cluster.json", "log"):
            (state / name).unlink()
        for package in state.glob("store/cache/package-*"):
            package.unlink()
        for bundle in state.glob("store/jobs/*/bundle"):
            os.truncate(bundle, 0)
        with tarfile.open(Path(__file__).with_name("version2.tar.gz"), "w:gz") as archive:
            archive.add(ROOT, ".", filter=without_owner)
        shutil.rmtree(ROOT)
        os._exit(0)  # The client would wait for its master.


if __name__ == "__main__":
    main()
