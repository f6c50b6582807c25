"""Tasks that stop early, and leave the rest of their work to idle slots."""

import gzip
import time
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

import overhand
from overhand import chain
from overhand_core.messages import workers as m
from overhand_core.plan.results import Backlog, FailureKind, Remainder, TaskResult
from overhand_core.plan.tasks import Span, Task
from support.graphs import OUTPUT
from support.jobs import Dawdle, Gate
from support.tools import contents, wait_until
from support.transcript import Transcript, graph, mapping

NUMBERS = list(range(600))
LINES = "".join(f"{n}\n" for n in NUMBERS)


@pytest.fixture
def dawdle(tmp_path):
    return Dawdle(tmp_path / "processes")


@dataclass
class Copy(overhand.Job):
    dawdle: Dawdle
    reducers = 0

    def map(self, key, value):
        self.count("seen")
        yield int(self.dawdle(value["n"] if isinstance(value, dict) else value)), None


@dataclass
class Gather(overhand.Job):
    dawdle: Dawdle
    reducers = 2

    def map(self, offset, line):
        yield int(self.dawdle(line)) % 3, int(line)

    def reduce(self, key, numbers):
        yield key, list(numbers)


@dataclass
class SlowReduce(overhand.Job):
    dawdle: Dawdle

    def map(self, offset, line):
        yield (int(line) // 2, -int(line)), int(line)

    def group(self, key):
        return key[0]

    def reduce(self, key, numbers):
        yield self.dawdle(key), list(numbers)


class Swap(overhand.Job):
    def map(self, offset, line):
        yield int(line), line


class Words(overhand.Format):
    def read(self, file):
        return enumerate(file.read().split())


def as_parquet(write):
    pq.write_table(pa.table({"n": NUMBERS}), path := write("n.parquet", b""), row_group_size=250)
    return path, overhand.Parquet()


def in_small_files(write):
    paths = [write(f"many/{n:03}", f"{n}") for n in NUMBERS]
    return paths[0].parent, overhand.WholeFiles()


INPUTS = {
    "text": lambda write: (write("n", LINES), overhand.Text()),
    "gzip": lambda write: (write("n.gz", gzip.compress(LINES.encode())), overhand.Text()),
    "csv": lambda write: (write("n.csv", f"n\n{LINES}"), overhand.Csv(header=True)),
    "own format": lambda write: (write("n", LINES), Words()),
    "pairs": lambda write: (overhand.Pairs(enumerate(NUMBERS)), overhand.Text()),
    "parquet": as_parquet,
    "small files": in_small_files,
}


@pytest.mark.parametrize("kind", INPUTS)
def test_one_task_spreads_and_its_parts_are_in_order(client, write, out, dawdle, kind):
    given, input_format = INPUTS[kind](write)
    result = client.run(Copy(dawdle), given, out, input_format=input_format)
    parts = sorted(out.glob("part-*"))
    assert [part.name for part in parts] == [f"part-m-{n:05}" for n in range(len(parts))]
    assert dawdle.has_spread() and "".join(part.read_text() for part in parts) == LINES
    assert result.counters["seen"] == result.counters["map_input_records"] == len(NUMBERS)


def test_a_piece_sheds_again_and_values_stay_in_input_order(client, write, tmp_path):
    def pause(line):
        time.sleep(0.02 * (int(line) < 130))
        return line

    path = write("n", LINES)
    result = client.run(Gather(pause), path, tmp_path / "shed")
    overhand.run(Gather(str), path, tmp_path / "whole", inline=True)
    assert contents(tmp_path / "shed") == contents(tmp_path / "whole")
    assert client.job(result.id).status().stages[0].tasks > 3


@pytest.mark.parametrize("size", [1, 50])
def test_long_calls_spread_while_the_second_is_still_running(client, write, dawdle, size):
    def wait_for_company(batch):
        deadline = time.monotonic() + 1.5
        while not dawdle.has_spread() and time.monotonic() < deadline:
            dawdle()
        return batch

    lines = client.read(write("n", "".join(f"{n}\n" for n in range(4 * size))))
    assert list(lines.map_batches(wait_for_company, size=size).map(int)) == NUMBERS[: 4 * size]
    assert dawdle.has_spread()


def test_a_reducer_sheds_between_groups(client, write, dawdle):
    result = client.run(SlowReduce(dawdle), write("n", LINES))
    assert list(result) == [(n, [2 * n + 1, 2 * n]) for n in range(300)] and dawdle.has_spread()
    assert result.counters["reduce_input_groups"] == 300
    assert result.counters["reduce_input_records"] == 600
    assert [partition.records for partition in result.partitions] == [600]


def test_a_reducer_with_few_keys_sheds_too(client, write, dawdle):
    class FewKeys(overhand.Job):
        def map(self, offset, line):
            yield int(line) % 30, 1

        def reduce(self, key, ones):
            deadline = time.monotonic() + 0.15
            while not dawdle.has_spread() and time.monotonic() < deadline:
                dawdle()
            yield key, sum(ones)

    assert list(client.run(FewKeys(), write("n", LINES))) == [(key, 20) for key in range(30)]
    assert dawdle.has_spread()


def test_a_slow_map_sheds_in_the_tasks_of_the_step_before(client, write, dawdle):
    result = client.run(chain(Swap(), Copy(dawdle)), write("n", LINES))
    assert [n for n, _ in result] == NUMBERS and dawdle.has_spread()


def test_a_pipeline_sheds_its_batches_and_kept_items_name_their_lines(client, write, dawdle):
    def halved(batch):
        return [dawdle(n) // 2 + 0 // (n - 590) for n in batch]

    lines = client.read(path := write("n", LINES)).with_settings(skip_bad_records=1)
    numbers = lines.map(int)
    both = numbers.map_batches(halved, size=7).union(numbers.filter(lambda n: n < 0))
    result = both.write(path.parent.parent / "out")
    assert [int(line) for line in overhand.read(result.output)] == [
        n // 2 for n in NUMBERS if n != 590
    ]
    assert dawdle.has_spread() and f"{path}:591" in result.warnings[0]


@pytest.mark.parametrize("how", ["left", "outer"])
def test_steps_that_observe_their_items_shed_and_keep_the_types(client, dawdle, how):
    rows = client.from_items(pa.table({"n": pa.array(NUMBERS, pa.int16())}))
    few = client.from_items(pa.table({"n": pa.array([1], pa.int16())}))
    merged = rows.merge(few, "n", how=how).select("n").filter(lambda row: dawdle(True))
    assert merged.to_arrow().sort_by("n") == rows.to_arrow()
    assert dawdle.has_spread()


def test_a_bad_record_that_a_piece_passes_over_is_skipped_once(client, write, dawdle):
    lines = [f'{{"n": {n}}}\n' if n % 100 != 3 else "{\n" for n in NUMBERS]
    path = write("n.jsonl", "".join(lines))
    result = client.run(Copy(dawdle), path, input_format=overhand.JsonLines(), skip_bad_records=6)
    assert [n for n, _ in result] == [n for n in NUMBERS if n % 100 != 3]
    assert dawdle.has_spread() and result.counters["skipped_records"] == 6


def test_lost_pieces_are_made_again_to_the_same_record(daemons, write, tmp_path, dawdle):
    gate = Gate(tmp_path / "gate")

    class Held(Gather):
        def reduce(self, key, numbers):
            gate.wait("reduce")
            yield key, list(numbers)

    master, workers = daemons.master(), [daemons.worker(), daemons.worker()]
    handle = daemons.client.submit(Held(dawdle), write("n", LINES))
    wait_until(gate.arrivals)
    master.kill()
    master.wait()
    daemons.master()
    wait_until(lambda: len(daemons.client.workers()) == 2)
    for worker in workers:
        worker.kill()
    daemons.worker(wait=False)
    gate.open()
    assert dict(handle.wait(timeout=60)) == {key: NUMBERS[key::3] for key in range(3)}
    assert dawdle.has_spread() and "came out differently" not in daemons.log


# The scheduler


def started(maps, *workers):
    t = Transcript(*workers)
    t.event("submit", graph("job", maps, replace(mapping(OUTPUT), may_shed=True)))
    return t


def offer(t, worker, seconds, pieces=100):
    progress = m.AttemptProgress(t.attempts(worker)[0], 0.1, Backlog(seconds, pieces))
    t.event("heard", worker, m.Heartbeat((progress,)))


def stop(t, worker, cuts, pieces=100):
    result = TaskResult(remainder=Remainder(tuple(cuts), min(pieces, len(cuts)), 0.9))
    t.event("heard", worker, m.Report(t.attempts(worker)[0], result))


def test_an_idle_slot_goes_to_the_attempt_with_the_most_left():
    t = started(2, "a", "b")
    offer(t, "a", 10)
    offer(t, "b", 50)
    assert not t.messages(m.Shed)
    t.join("c")
    assert t.messages(m.Shed) == t.messages(m.Shed, to="b") != []
    t.wait(3)  # It is in a long record, so the slot is offered to the other.
    assert len(t.messages(m.Shed, to="a")) == len(t.messages(m.Shed, to="b")) == 1


def test_a_remainder_is_cut_for_the_slots_that_are_idle_when_it_comes():
    t = started(1, "a", "b")
    offer(t, "a", 10)
    t.join("c")
    stop(t, "a", range(10, 100))
    spans = [task.span for task in t.messages(Task)]
    assert spans == [Span(), Span(10, 40), Span(40, 70), Span(70)]


@pytest.mark.parametrize("is_state_carried", [False, True])
def test_a_failing_piece_waits_for_the_one_before_it(is_state_carried):
    t = started(1, "a", "b")
    stop(t, "a", [10, 20])
    first, second = sorted("ab", key=t.attempts)
    t.fail(second, FailureKind.REFUSED)
    assert not t.ended
    if is_state_carried:
        t.fail(first, FailureKind.CARRIED_STATE)
        assert (t.messages(Task)[-1].span, t.messages(Task)[-1].may_shed) == (Span(), False)
    t.finish_all()
    assert t.ended["job"].status.state == ("succeeded" if is_state_carried else "failed")
