"""What steps observe reaches later steps, the client and the judge of doubts, however it is cut."""

import pytest

import overhand
from overhand._submit.compiler.call import Call
from overhand_core.kernel import Mapping
from overhand_core.observations import COLUMN, DOUBT, PROOF, Observation
from overhand_core.steps.base import Step


class Watching(Step):
    """Calls each item a column, and doubts that there is one called "needle"."""

    describes_columns = True

    def sink(self, out, explain):
        self.seen = []
        return Mapping(out, explain, lambda item: self.seen.append(item) or item)

    def observations(self):
        yield Observation(DOUBT, "needle", b"There is no needle.")
        yield from (Observation(PROOF, name) for name in self.seen)
        yield from (Observation(COLUMN, name, b"int64") for name in self.seen)


def watched(client, *branches):
    first, *others = map(client.from_items, branches)
    return first.union(*others)._then(Call.to("watch"), Watching())


def columns_of(dataset):
    return dataset._computed(Call.to("look"))[1]


@pytest.fixture(params=["inline", "cluster"])
def runner(request):
    if request.param == "inline":
        return overhand.Client("inline")
    return request.getfixturevalue("client")


def test_a_doubt_stands_unless_some_task_has_the_proof(runner):
    assert watched(runner, ["hay"], ["needle"]).count() == 2
    with pytest.raises(overhand.JobFailed, match=r"watch.*There is no needle"):
        watched(runner, ["hay"], ["straw"]).count()


def test_columns_last_until_a_function_makes_new_items(runner):
    items = watched(runner, ["hay"], ["needle"]).filter(bool).sort().limit(5).cache().distinct()
    assert columns_of(items) == {"hay": [b"int64"], "needle": [b"int64"]}
    assert columns_of(items.map(str)) == {}
