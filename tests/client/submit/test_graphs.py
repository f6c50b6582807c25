"""Which steps share a stage, and graphs that no chain makes, on the real engine."""

import dataclasses
import decimal
import functools
import os
import random

import msgspec
import pytest

import overhand
from overhand._runners.inline import run_inline
from overhand._submit.submission import Submission, prepare
from overhand_core.plan.graph import (
    BucketsOf,
    InputFiles,
    PartsOf,
    Phase,
    Placement,
    Stage,
    ToBuckets,
    ToParts,
)

SEEN = []
LIMIT = 3


class Count(overhand.Job):
    def map(self, _, line):
        return [(word, 1) for word in line.split()]

    def reduce(self, word, ones):
        self.count("words")
        yield word, [sum(ones), os.getpid()]


class Swap(overhand.Job):
    def map(self, word, found):
        yield found.pop(0), (word, found == [os.getpid()])


class Share(overhand.Job):
    def map(self, word, found):
        yield word, found[0] / self._words()

    def _words(self):
        return self.counters["words"]


class Remembers(Count):
    def reduce(self, word, ones):
        SEEN.append(word)
        yield word, min(len(ones), LIMIT)


class Recalls(overhand.Job):
    def map(self, word, count):
        yield word, len(SEEN)


class Caps(overhand.Job):
    def map(self, word, count):
        yield word, count == LIMIT


class Seeds(overhand.Job):
    def map(self, word, count):
        random.seed(word)
        yield word, random.random()


class SetsUp(Swap):
    def setup(self):
        pass


class Sorts(Swap):
    partitioner = overhand.RangePartitioner()


class Patient(Swap):
    task_timeout = 5000


class Splits(Swap):
    split_size = 10


def stages_of(*jobs):
    submission = prepare(overhand.chain(*jobs), overhand.Pairs([]), None, False, {})
    return submission.spec(submission.input.files, submission.output).stages


@pytest.mark.parametrize(
    ("first", "second", "is_fused"),
    [
        (Count, Swap, True),
        (Remembers, Caps, True),
        (Remembers, Recalls, False),
        (Count, Seeds, True),
        (Seeds, Swap, False),
        *((Count, second, False) for second in (Share, SetsUp, Sorts, Patient, Splits)),
    ],
)
def test_a_reduce_runs_with_the_next_map_unless_that_could_tell(first, second, is_fused):
    assert stages_of(first(), second())[1].steps == ((0, 1) if is_fused else (0,))


def is_new(word, seen=set()):  # noqa: B006
    return word not in seen and not seen.add(word)


class Gate:
    def __init__(self):
        self.seen = set()

    def __call__(self, word):
        return is_new(word, self.seen)


@functools.cache
def registry():
    return set()


def only_once(word):
    global is_taken
    was_taken, is_taken = is_taken, word
    return was_taken != word


def counted(word):
    counted.calls += 1
    return counted.calls <= 2


GATE, is_taken, counted.calls = Gate(), None, 0
HELPERS = {
    "default": is_new,
    "method": SEEN.append,
    "callable": lambda word: GATE(word),
    "global": only_once,
    "attribute": counted,
    "cache": lambda word: is_new(word, registry()),
}


@dataclasses.dataclass
class Filter(overhand.Job):
    keep: object = None
    reducers = 0
    output_format = overhand.Text()

    def map(self, word, value):
        if self.keep(word):
            yield word, value


@pytest.mark.parametrize("helper", HELPERS.values(), ids=HELPERS)
def test_steps_that_share_state_through_a_helper_are_kept_apart(helper):
    assert stages_of(Filter(helper), Filter(helper))[0].steps == (0,)


@pytest.mark.parametrize("helper", [lambda word: word.lower(), len])
def test_steps_that_share_a_helper_without_state_run_together(helper):
    assert stages_of(Filter(helper), Filter(helper))[0].steps == (0, 1)


def logged(hook):
    @functools.wraps(hook)
    def wrapper(*arguments):
        return hook(*arguments)

    return wrapper


class SharesInADecorator(overhand.Job):
    @logged
    def map(self, word, found):
        yield word, found[0] / self.counters["words"]


class SharesInAProperty(overhand.Job):
    @functools.cached_property
    def words(self):
        return self.counters["words"]

    def map(self, word, found):
        yield word, found[0] / self.words


@pytest.mark.parametrize("second", [SharesInADecorator, SharesInAProperty])
def test_counters_reach_a_wrapped_hook(client, second):
    result = client.run(overhand.chain(Count(), second()), overhand.Pairs([(0, "a b a")]))
    assert dict(result) == {"a": 1, "b": 0.5}


class Rounds(overhand.Job):
    def reduce(self, key, values):
        with decimal.localcontext(prec=2):
            yield from ((key, "x" * 1000) for _ in range(1000))


class Divides(overhand.Job):
    def map(self, key, value):
        yield decimal.Decimal(1) / 3, None


def test_one_steps_rounding_does_not_reach_the_next(client):
    result = client.run(overhand.chain(Rounds(), Divides()), overhand.Pairs([(0, 0)]))
    assert {key for key, _ in result} == {decimal.Decimal(1) / 3}


def test_fused_steps_keep_their_own_pairs_and_counters(client):
    result = client.run(overhand.chain(Count(), Swap()), overhand.Pairs([(0, "a b a")]))
    assert sorted(result) == [(1, ("b", True)), (2, ("a", True))]
    assert [step["map_input_records"] for step in result.steps] == [1, 2]
    assert [step["reduce_output_records"] for step in result.steps] == [2, 2]
    assert [step["words"] for step in result.steps] == [2, 0]


def test_steps_that_are_kept_apart_see_what_they_should(client):
    text = overhand.Pairs([(0, "a b a")])
    assert dict(client.run(overhand.chain(Count(), Share()), text)) == {"a": 1, "b": 0.5}
    assert dict(client.run(overhand.chain(Remembers(), Recalls()), text)) == {"a": 0, "b": 0}


def test_a_failure_in_a_fused_map_is_put_down_to_its_step(client):
    expected = r"(?s)step 2 \(Swap\), map task 0.*the output of Remembers.*Record: \('a', 1\)"
    with pytest.raises(overhand.JobFailed, match=expected):
        client.run(overhand.chain(Remembers(), Swap()), overhand.Pairs([(0, "a")]), max_attempts=1)


class Gather(overhand.Job):
    def reduce(self, key, values):
        yield key, list(values)


class Negate(overhand.Job):
    def map(self, key, value):
        yield key, -value


class Diamond(Submission):
    """One stage makes buckets and parts, a second maps the parts, and a third reduces both."""

    def spec(self, files, output):
        buckets = ToBuckets(Placement.BALANCED)
        stages = (
            Stage(Phase.MAP, (0,), (InputFiles(0, 1),), (buckets, ToParts()), split_size=100),
            Stage(Phase.MAP, (1,), (PartsOf(0, 1),), (buckets,)),
            Stage(Phase.REDUCE, (2,), (BucketsOf(0), BucketsOf(1)), (ToParts(is_output=True),)),
        )
        chain = super().spec(files, output)
        return msgspec.structs.replace(chain, stages=stages, published=(PartsOf(2),))


def test_a_diamond_runs_on_a_cluster_and_inline(client):
    steps = overhand.chain(overhand.Job(), Negate(), Gather())
    pairs = overhand.Pairs((n % 7, n) for n in range(1, 200))
    for run in (client.run_prepared, run_inline):
        result = run(Diamond(**vars(prepare(steps, pairs, None, False, {}))))
        own = {key: [n for n in range(1, 200) if n % 7 == key] for key in range(7)}
        assert dict(result) == {key: ns + [-n for n in ns] for key, ns in own.items()}
