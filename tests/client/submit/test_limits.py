import pytest

import overhand
from overhand import Pairs
from overhand_core import limits
from support.jobs import Collect
from support.transcript import Transcript


class Calls(overhand.Job):
    def map(self, key, action):
        return action(self)


def nested(depth):
    return (nested(depth - 1),) if depth else 0


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda job: [(bytes(limits.KEY_BYTES + 1), 0)], "A key has .* the limit"),
        (lambda job: [(0, bytes(limits.RECORD_BYTES + 1))], "A value has .* the limit"),
        (lambda job: [(nested(limits.KEY_DEPTH + 1), 0)], "nested more than 64"),
        (lambda job: [job.count(str(n)) for n in range(10**6)], "10,000 counter names"),
        (lambda job: job.count("x" * 501), "500 characters"),
        (lambda job: job.count("shuffle_bytes"), "the engine's own"),
        (lambda job: job.count("x", 2**63), "64 bits"),
    ],
)
def test_in_a_task(action, message):
    with pytest.raises(overhand.Error, match=message):
        overhand.run(Calls(), input=Pairs([(0, action)]), inline=True)


def test_input_files(write, monkeypatch):
    monkeypatch.setattr(limits, "INPUT_FILES", 2)
    with pytest.raises(overhand.UsageError, match="more than 2 files"):
        overhand.run(Collect(), input=[write(name, "") for name in "abc"], inline=True)


def test_a_long_line(write, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 1000)
    with pytest.raises(overhand.Error, match="has a line of over 1,000 bytes"):
        overhand.run(Collect(), input=write("t", "x" * 400_000), inline=True)


def test_the_bundle(client, monkeypatch):
    monkeypatch.setattr(limits, "BUNDLE_BYTES", 100)
    with pytest.raises(overhand.UsageError, match="side file"):
        client.submit(Collect(), input=Pairs([]))


def test_queued_jobs(monkeypatch):
    monkeypatch.setattr(limits, "LIVE_JOBS", 1)
    cluster = Transcript()
    cluster.submit("one", 1, 1)
    with pytest.raises(overhand.UsageError, match="unfinished jobs"):
        cluster.submit("two", 1, 1)
