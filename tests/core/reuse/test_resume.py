"""A job that has failed goes on from its finished tasks."""

import asyncio
import contextlib
import os
import re
import textwrap
from collections import Counter
from dataclasses import dataclass

import pytest

import overhand
from overhand import JobFailed, Pairs, UsageError, agg
from overhand_core.task import shedding
from support.edits import version
from support.jobs import Gate
from support.ledger import Ledger, entries_in
from support.rerunning import Rerunner
from support.tools import command, wait_until


def failed(action, *arguments, **settings):
    """The id that the failure's text says to resume."""
    with pytest.raises(JobFailed) as raised:
        action(*arguments, **settings)
    text = str(raised.value)
    (job_id,) = re.findall(r'resume="(\w+)"', text)
    assert f"--resume {job_id}" in text
    assert raised.value.id == job_id
    return job_id


@dataclass
class Paid(overhand.Job):
    ledger: Ledger
    bad: tuple = ()
    seconds: float = 0
    yields_first: bool = False

    def map(self, _, number):
        self.ledger.note(number, self.seconds)
        self.count("calls")
        if self.yields_first:
            yield "all", 1
        if int(number) in self.bad:
            raise ValueError("declined")
        yield str(int(number) % 3), int(number)

    def reduce(self, key, numbers):
        yield key, list(numbers)


def by_remainder(count):
    return [(str(key), list(range(key, count, 3))) for key in range(3)]


def test_of_4000_paid_calls_that_die_at_90_percent_none_before_the_bad_one_is_made_again(
    client, ledger
):
    """The task is cut into pieces, which two workers share."""
    numbers = Pairs(enumerate(range(4000)))
    job_id = failed(client.run, Paid(ledger, (3600,), 0.001), numbers, backup_attempts=False)
    before = Counter(map(int, ledger.take()))
    assert before.pop(3600) == 4
    assert set(before.values()) == {1}
    result = client.run(Paid(ledger), numbers, resume=job_id)
    assert list(result) == by_remainder(4000)
    assert result.counters["calls"] == result.counters["map_input_records"] == 4000
    after = Counter(map(int, ledger.take()))
    assert (min(after), set(after.values())) == (3600, {1})


def test_a_piece_that_fails_as_soon_as_it_starts_keeps_its_few_records(solo, ledger):
    numbers = Pairs(enumerate(range(60)))
    job_id = failed(solo.run, Paid(ledger, (50,), 0.02), numbers)
    ledger.take()
    job_id = failed(solo.run, Paid(ledger, (53,), 0.02), numbers, resume=job_id)
    assert ledger.take() == ["50", "51", "52", "53", "53", "53", "53"]
    assert list(solo.run(Paid(ledger), numbers, resume=job_id)) == by_remainder(60)
    assert ledger.take() == list(map(str, range(53, 60)))


def test_nothing_is_kept_of_a_task_whose_bad_record_has_already_yielded(solo, ledger):
    job, numbers = Paid(ledger, (39,), 0.02, yields_first=True), Pairs(enumerate(range(40)))
    job_id = failed(solo.run, job, numbers, max_attempts=1)
    ledger.take()
    result = solo.run(Paid(ledger, yields_first=True), numbers, resume=job_id)
    assert list(result) == [*by_remainder(40), ("all", [1] * 40)]
    assert len(ledger.take()) == 40


@dataclass
class Charge:
    ledger: Ledger
    bad: int = -1
    seconds: float = 0

    def __call__(self, number):
        self.ledger.note(number, self.seconds)
        return self._charged(number)

    def _charged(self, number):
        overhand.count("charged")
        if number == self.bad:
            raise ValueError("declined")
        return -number

    async def awaited(self, number):
        await asyncio.sleep(4 * self.seconds)
        self.ledger.note(number)
        return self._charged(number)

    def batch(self, numbers):
        return list(map(self, numbers))

    def group(self, number, _):
        return [self(number)]


def twice(number):
    overhand.count("doubled")
    return [number, number + 0.5]


SHAPES = {
    "map": lambda numbers, charge: numbers.map(charge).flat_map(twice),
    "threads": lambda numbers, charge: numbers.flat_map(twice).map(charge, concurrency=2),
    "awaited": lambda numbers, charge: numbers.map(charge.awaited, concurrency=4).map(abs),
    "batches": lambda numbers, charge: numbers.map_batches(charge.batch, size=5),
    "groups": lambda numbers, charge: numbers.group_by(int).reduce(charge.group),
    "after a sort": lambda numbers, charge: numbers.sort().map(charge),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_slow_task_keeps_all_that_came_before_the_record_that_fails(solo, shape, ledger):
    numbers, pipeline = solo.from_items(range(60)), SHAPES[shape]
    broken = pipeline(numbers, Charge(ledger, bad=55, seconds=0.02))
    job_id = failed(broken.with_settings(max_attempts=1).write, ledger.path.with_name("none"))
    assert ledger.take().count("0") == 1
    mended = pipeline(numbers, Charge(ledger))
    resumed = mended.with_settings(resume=job_id).write(ledger.path.with_name("resumed"))
    assert min(map(float, ledger.take())) == 55
    whole = mended.write(ledger.path.with_name("whole"))
    assert joined(resumed.output) == joined(whole.output)
    assert len({tuple(node.records for node in run.outcome.flow) for run in (resumed, whole)}) == 1
    for name in ("reused_tasks", "shuffle_bytes"):
        del resumed.counters[name], whole.counters[name]
    assert resumed.counters == whole.counters


def joined(folder):
    return list(overhand.Client("inline").read(folder))


def test_a_slow_task_stops_now_and_then_so_that_a_crash_loses_little(solo, ledger):
    def crashing(number):
        # In the task's process, so that it need not run for ten seconds.
        shedding._SECONDS_WORTH_KEEPING, shedding._LARGEST_OVERHEAD = 0, 1
        ledger.note(number, 0.02)
        if number == 50:
            os._exit(1)
        return number

    def mended(number):
        ledger.note(number)
        return number

    numbers = solo.from_items(range(200))
    job_id = failed(list, numbers.map(crashing).with_settings(max_attempts=1))
    ledger.take()
    assert list(numbers.map(mended).with_settings(resume=job_id)) == list(range(200))
    assert "0" not in ledger.take()


@dataclass
class Later(overhand.Job):
    is_broken: bool

    def map(self, key, numbers):
        yield len(numbers), key

    def reduce(self, count, keys):
        if self.is_broken:
            raise ValueError("no")
        yield count, list(keys)


@pytest.mark.parametrize("partitioner", [None, overhand.RangePartitioner()])
def test_steps_that_had_finished_are_not_run_again(solo, ledger, partitioner):
    numbers, settings = Pairs(enumerate(range(30))), {"partitioner": partitioner, "reducers": 2}
    job_id = failed(solo.run, overhand.chain(Paid(ledger), Later(True)), numbers, **settings)
    ledger.take()
    job = overhand.chain(Paid(ledger), Later(False))
    result = solo.run(job, numbers, resume=job_id, **settings)
    assert (list(result), ledger.take()) == ([(10, ["0", "1", "2"])], [])
    assert result.counters["calls"] == 30


@dataclass
class HeldAfterTheBadOne(Paid):
    """A job fails as soon as a task does, so how far the later tasks get would be a race."""

    gate: Gate = None

    def map(self, offset, number):
        if self.gate and int(number) > max(self.bad):
            self.gate.wait(number)
        return super().map(offset, number)


@pytest.mark.parametrize("reuse", [False, True])
def test_a_resumed_job_that_fails_is_resumed_in_its_turn(solo, ledger, write, tmp_path, reuse):
    def run(bad=(), **settings):
        job = HeldAfterTheBadOne(ledger, bad, gate=Gate(tmp_path / "gate") if bad else None)
        return solo.run(job, folder, split_size=3, max_attempts=1, **settings)

    def calls():
        return list(map(int, ledger.take()))

    for number in range(12):
        folder = write(f"{number:02}.txt", f"{number:02}\n").parent
    job_id = failed(run, (5,), reuse=reuse)
    assert calls() == [0, 1, 2, 3, 4, 5]
    job_id = failed(run, (0, 8), resume=job_id)
    assert calls() == [5, 6, 7, 8]
    result = run(resume=job_id)
    assert calls() == [8, 9, 10, 11]
    assert (list(result), result.counters["reused_tasks"]) == (by_remainder(12), 8)


class Mended(Paid):
    def map(self, _, number):
        yield "mended", number


class Regrouped(Paid):
    def group(self, key):
        return key[0]


def test_it_is_refused_unless_the_input_and_the_steps_are_the_same(solo, ledger, write):
    first, second = write("a.txt", "1\n" * 9), write("b.txt", "2\n")
    job_id = failed(solo.run, Paid(ledger, (2,)), first.parent, split_size=2, max_attempts=1)

    def resume(job=None, given=first.parent, job_id=job_id):
        return solo.run(job or Paid(ledger), given, split_size=2, resume=job_id)

    assert dict(resume(Mended(ledger)))["1"][0] == 1
    regrouped = resume(Regrouped(ledger))
    assert regrouped.counters["reused_tasks"] == 0
    assert "map ran again: the placing of keys changed" in regrouped.outcome.reuse
    for job in (Later(False), overhand.chain(Paid(ledger), Paid(ledger))):
        with pytest.raises(UsageError, match="steps are not those of Paid"):
            resume(job)
    with pytest.raises(UsageError, match="b.txt has gone"):
        resume(given=first)
    with pytest.raises(UsageError, match="nothing of it is kept"):
        resume(job_id="0123456789ab")
    with pytest.raises(UsageError, match="whole id"):
        resume(job_id="../x")
    before = second.stat()
    second.write_text("3\n")
    os.utime(second, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(UsageError, match="b.txt has changed"):
        resume()


# Its last map fails. Given that job's id it goes on, and compares itself with a run from nothing.
PLACING = """
import dataclasses, functools, json, operator, os, pathlib, sys
import overhand
from overhand import HashPartitioner, RangePartitioner, stable_hash

{top}

class Count(overhand.Job):
    reducers, split_size, max_attempts = 4, 28, 1

    def map(self, _, word):
        assert word != "«last|»"
        yield word, {value}

    def reduce(self, word, counts):
        yield word, {total}

{members}

if __name__ == "__main__":
    job, run = Count(), overhand.Client().run
{driver}
    try:
        resumed = run(job, "in", "resumed", resume=sys.argv[1] or None)
    except overhand.JobFailed as error:
        assert "AssertionError" in str(error), error
        print(json.dumps(error.id))
    else:
        run(job, "in", "whole")
        parts = [sorted(pathlib.Path(name).glob("part*")) for name in ("resumed", "whole")]
        texts = [[part.read_text() for part in some] for some in parts]
        print(json.dumps([*texts, resumed.counters.get("reused_tasks", 0)]))
"""


def mend(*members, place="", top="", driver="", value="1", total="sum(counts)", files=None):
    """Each «before|after» in it is the edit. `place` is what `partition` takes the hash of."""
    if place:
        members += (f"def partition(self, key, _, n): return stable_hash({place}) % n",)
    members, driver = (textwrap.indent(text, "    ") for text in ("\n".join(members), driver))
    script = PLACING.format(top=top, members=members, driver=driver, value=value, total=total)
    words = [first + second for first in "abcd" for second in "ab"]
    inputs = {f"in/{number}": "\n".join(words) for number in range(2)}
    return {"job.py": script, **inputs, "in/2": "\n".join([*words[2:], "last"]), **(files or {})}


CUT = "def cut(key, n=«1|2»): return key[:n]"
READS = "def setup(self): self.n = int({}.read_text())"
WRITES = "def write(self, file, key, value): file.write(f'{key}«,|;»{value}'.encode())"
MOVES_KEYS = {
    "the hook": mend(place="key[:«1|2»]"),
    "an attribute": mend("n = «1|2»", place="key[:self.n]"),
    "a parameter": mend(place="key[:self.n]", driver="job.n = «1|2»"),
    "a slot": mend("__slots__ = ['n']", place="key[:self.n]", driver="job.n = «1|2»"),
    "a property": mend("@property", "def n(self): return «1|2»", place="key[:self.n]"),
    "a job that is handed on": mend(
        place="key[:n_of(self)]", top="n_of = lambda job: vars(job)['n']", driver="job.n = «1|2»"
    ),
    "an overridden method": mend(
        "def n(self): return 1",
        place="key[:self.n()]",
        driver="class Mended(Count):\n def n(self): return 2\njob = «Count|Mended»()",
    ),
    "setup": mend("def setup(self): self.n = «1|2»", place="key[:self.n]"),
    "any part of setup": mend("n = 1", "def setup(self): self.m = «1|2»", place="key[:self.n]"),
    "setattr": mend("def setup(self): setattr(self, 'n', «1|2»)", place="key[:self.n]"),
    "a table that setup fills": mend(
        "def setup(self): SAME.update(n=«1|2»)", place="key[:T['n']]", top="T = SAME = {}"
    ),
    "a global that setup sets": mend(
        "def setup(self): load()", place="key[:N]", top="N = 0\ndef load(): global N; N = «1|2»"
    ),
    "what map leaves": mend(
        "def note(self): self.n = «1|2»", value="self.note() or 1", place="key[:self.n]"
    ),
    "a global": mend(place="key[:N]", driver="N = «1|2»"),
    "a closure": mend(place="f(key)", top="f = (lambda n: lambda key: key[:n])(«1|2»)"),
    "a default": mend(place="cut(key)", top=CUT),
    "another module": mend(place="h.cut(key)", top="import h", files={"h.py": CUT}),
    "a late import": mend(
        "def group(self, key):\n from h import cut\n return cut(key)", files={"h.py": CUT}
    ),
    "group": mend("def group(self, key): return key[:self.n]", driver="job.n = «1|2»"),
    "on": mend("partitioner = HashPartitioner(on=lambda key: cut(key))", top=CUT),
    "a partial": mend(
        "partitioner = HashPartitioner(on=functools.partial(cut, n=«1|2»))",
        top="def cut(key, n): return key[:n]",
    ),
    "an itemgetter": mend("partitioner = HashPartitioner(on=operator.itemgetter(«0|1»))"),
    "a partitioner's class": mend(
        "partitioner = Own()",
        top="class Own(HashPartitioner):\n def placer(self, n): return lambda key: «0|1»",
    ),
    "a side file": mend(
        "files = ['n']", READS.format("self.file('n')"), place="key[:self.n]", files={"n": "«1|2»"}
    ),
    "a side file by another name": mend(
        "files = ['n']",
        place="key[:int(side('n').read_text())]",
        top="from overhand import file as side",
        files={"n": "«1|2»"},
    ),
    "a file": mend(
        READS.format("pathlib.Path('n.txt')"), place="key[:self.n]", files={"n.txt": "«1|02»"}
    ),
    "the environment": mend(place="key[:int(os.environ['N'])]", driver="os.environ['N'] = '«1|2»'"),
    "an output format's code": mend(
        "reducers, output_format = 0, Own()", top=f"class Own(overhand.Format):\n {WRITES}"
    ),
    "an input format's setting": mend(
        "input_format = Own(encoding='«utf-8|latin-1»')", top="class Own(overhand.Text): pass"
    ),
}
PLACED = "n = 1", "def group(self, key): return cut(key, self.n)"
HELPER = "def cut(key, n): return key[:n]\n"
LEAVES_KEYS = {
    "map and reduce": mend(
        *PLACED, top=HELPER, value="«self.n|+self.n»", total="«sum|len»(counts)"
    ),
    "their helper": mend(*PLACED, top=HELPER + "def f(): return «1|2 - 1»", value="f()"),
    "their helper in the same module": mend(
        place="h.cut(key, 1)",
        top="import h",
        value="h.f()",
        files={"h.py": HELPER + "def f(): return «1|2 // len('ab')»"},
    ),
    "their method and parameter": mend(
        *PLACED, "def __init__(self): self.m = «1|2»", "def f(self): «1|2»", top=HELPER
    ),
    "a new import and a new table": mend(
        *PLACED, top=HELPER + "«|import msgspec; T = sorted('a')»"
    ),
    "their side file": mend(*PLACED, "files = ['n']", top=HELPER, files={"n": "«1|2»"}),
    "a comment": mend("«|# Why.\n»" + PLACED[0], PLACED[1], top="«|\n\n»" + HELPER),
    "map, beside setup": mend("def setup(self): self.n = 1", place="key[:self.n]", value="«1|+1»"),
    "map, beside on": mend("partitioner = HashPartitioner(on=lambda k: k[0])", value="«1|+1»"),
    "a subclass": mend(
        *PLACED,
        top=HELPER,
        driver="class Mended(Count):\n def map(s, _, w): yield w, 1\njob = «Count|Mended»()",
    ),
    "an input format's code": mend(
        "input_format = Own()",
        top="class Own(overhand.Format):\n def read(self, file):\n"
        "  return enumerate(file.read().decode(«|'ascii'»).split())",
    ),
}


@pytest.mark.parametrize("name", MOVES_KEYS | LEAVES_KEYS)
def test_maps_are_kept_only_if_they_fit_with_the_new_ones(rerunner, tmp_path, name):
    files = (MOVES_KEYS | LEAVES_KEYS)[name]
    job_id = rerunner.run(tmp_path, version(files, 0), "")
    resumed, whole, kept = rerunner.run(tmp_path, version(files, 1), job_id)
    assert resumed == whole
    assert bool(kept) == (name in LEAVES_KEYS)


def test_maps_that_go_by_hash_fit_with_those_of_another_client(rerunner, solo_cluster, tmp_path):
    files = mend(place="hash(key)")
    job_id = rerunner.run(tmp_path, version(files, 0), "")
    with contextlib.closing(Rerunner(solo_cluster, PYTHONHASHSEED="1234")) as other:
        resumed, whole, _ = other.run(tmp_path, version(files, 1), job_id)
    assert resumed == whole


def by_first_letter(word):
    assert word != "last"
    return word[0]


def by_length(word):
    return len(word)


KEYED = {
    "group_by": lambda words, key: words.group_by(key).aggregate(agg.count()),
    "distinct": lambda words, key: words.distinct(key),
    "a counted aggregate": lambda words, key: words.group_by(bool).aggregate(
        agg.most_common(9, key)
    ),
    "sort": lambda words, key: words.sort(key),
    "join": lambda words, key: words.join(words, key),
}


@pytest.mark.parametrize("step", KEYED)
def test_a_mended_key_function_never_gives_old_and_new_groups_side_by_side(solo, write, step):
    for name, text in enumerate(["tern\nauk\n", "teal\nauk\n", "last\nauk\n"]):
        folder = write(str(name), text).parent
    words = solo.read(folder).with_settings(split_size=9, max_attempts=1)
    job_id = failed(list, KEYED[step](words, by_first_letter))
    mended = KEYED[step](words, by_length)
    assert list(mended.with_settings(resume=job_id)) == list(mended)


def test_a_subclass_in_another_script_keeps_the_maps(rerunner, tmp_path):
    files = mend(*PLACED, top=HELPER)
    job_id = rerunner.run(tmp_path, old := version(files, 0), "")
    mending = "class Mended(old.Count):\n def map(s, _, w): yield w, 1\njob = Mended()"
    files = version(mend(top="import old", driver=mending), 1)
    resumed, whole, kept = rerunner.run(tmp_path, files | {"old.py": old["job.py"]}, job_id)
    assert resumed == whole and kept


def test_a_pipeline_may_have_other_functions_but_not_other_aggregates(client, ledger):
    def totals(function, aggregate):
        return client.from_items(range(9)).group_by(bool).aggregate(aggregate).map(function)

    job_id = failed(list, totals(int, agg.sum()).with_settings(max_attempts=1))
    assert list(totals(list, agg.sum()).with_settings(resume=job_id)) == [[False, 0], [True, 36]]
    written = totals(list, agg.sum()).with_settings(resume=job_id).write(ledger.path)
    assert written.counters["reused_tasks"] == 1
    with pytest.raises(UsageError, match="steps"):
        list(totals(list, agg.max()).with_settings(resume=job_id))


@dataclass
class Held(Paid):
    gate: Gate = None

    def reduce(self, key, numbers):
        if self.gate:
            self.gate.wait("reduce")
        yield key, list(numbers)


def test_a_job_that_is_cancelled_can_be_resumed_and_a_running_one_cannot(client, ledger, tmp_path):
    gate, numbers = Gate(tmp_path / "gate"), Pairs(enumerate(range(9)))
    handle = client.submit(Held(ledger, gate=gate), numbers, reuse=True)
    wait_until(gate.arrivals)
    with pytest.raises(UsageError, match="still running"):
        client.run(Held(ledger), numbers, resume=handle.id)
    handle.cancel()
    ledger.take()
    assert list(client.run(Held(ledger), numbers, resume=handle.id)) == by_remainder(9)
    assert ledger.take() == []


def test_a_costly_task_outlives_its_worker_and_goes_when_the_job_succeeds(
    daemons, ledger, tmp_path
):
    daemons.master()
    worker, gate = daemons.worker(), Gate(tmp_path / "gate")
    job = Held(ledger, seconds=0.7, gate=gate)
    handle = daemons.client.submit(job, Pairs(enumerate(range(3))))
    kept = daemons.folder / "store/kept/v1/jobs"
    wait_until(lambda: gate.arrivals() and entries_in(kept))
    worker.kill()
    gate.open()
    daemons.worker()
    assert list(handle.wait()) == by_remainder(3)
    assert ledger.take() == ["0", "1", "2"]
    assert not list(kept.iterdir())


SCRIPT = """
import overhand

def check(line):
    with open("calls", "a") as calls:
        calls.write(line + "\\n")
    assert line != {bad!r}
    return line

def pipeline(lines):
    return lines.map(check).with_settings(split_size=1, max_attempts=1)

if __name__ == "__main__":
    print(list(overhand.from_items([1])), list(pipeline(overhand.read("in"))))
"""


@pytest.mark.parametrize("arguments", [["in", "-o", "out", "--overwrite"], []])
def test_the_command_line_resumes_a_pipeline_or_a_script(tmp_path, write, ledger, arguments):
    cache = tmp_path / "cache"  # Beside the script, its overhand folder would hide the package.

    def run(bad, *more):
        (tmp_path / "job.py").write_text(SCRIPT.format(bad=bad))
        return command("run", "job.py", *arguments, *more, cwd=tmp_path, XDG_CACHE_HOME=cache)

    for name in "abcd":
        write(name, f"{name}\n")
    (job_id,) = re.findall(r"--resume (\w+)", run("d").stderr)
    assert f"--resume {job_id}" in command("cache", XDG_CACHE_HOME=cache).stdout
    ledger.take()
    assert run("none", "--resume", job_id).returncode == 0
    assert "a" not in ledger.take()
    assert "Nothing is kept" in command("cache", "clear", XDG_CACHE_HOME=cache).stdout
    assert "nothing of it is kept" in run("none", "--resume", job_id).stderr
