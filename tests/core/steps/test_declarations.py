"""The compiler and the tasks go by what a step declares, and never by its class."""

import re
from pathlib import Path

import pytest

import overhand
import overhand_core
from overhand._dataset import actions
from overhand._submit.compiler.call import Call
from overhand._submit.submission import prepare
from overhand_core.kernel import Mapping
from overhand_core.steps import batches, grouping, items, job, joins
from overhand_core.steps.base import Step


class Numbered(Step):
    """Nothing in the engine knows this one."""

    may_be_cut = False

    @property
    def resources(self):
        return {"tickets": 3}

    def sink(self, out, explain):
        return Mapping(out, explain, lambda item: (out.records, item))


def numbered(dataset):
    return dataset._then(Call.to("numbered"), Numbered())


def spec_of(submission):
    return submission.spec(submission.input.files, submission.output)


def spec_of_dataset(dataset):
    return spec_of(actions.prepare(actions.Action(Call.to("iterate"), dataset._node)))


def test_a_new_step_needs_only_its_class_and_a_method(either):
    dataset = numbered(either.from_items(["a", "b"]))
    assert list(dataset) == [(0, "a"), (1, "b")]
    spec = spec_of_dataset(dataset)
    assert spec.resources_of(0) == {"1:tickets": 3} and not spec.stages[0].may_shed


def test_only_the_runner_of_a_step_asks_for_its_class():
    members = (
        member
        for module in (batches, grouping, items, job, joins)
        for member in vars(module).values()
    )
    names = {kind.__name__ for kind in members if isinstance(kind, type) and issubclass(kind, Step)}
    asking = re.compile(rf"(?<!assert )isinstance\([^()]*\b({'|'.join(names)})\b")
    for package in (overhand, overhand_core):
        for path in Path(package.__file__).parent.rglob("*.py"):
            assert not asking.search(path.read_text()), path


def test_a_chain_has_no_step_but_its_jobs(out):
    jobs = overhand.chain(overhand.Job(), overhand.Job())
    spec = spec_of(prepare(jobs, overhand.Pairs([]), out, False, {}))
    assert [step.name for step in spec.steps] == ["Job", "Job"]
    stages = [(stage.phase, stage.steps) for stage in spec.stages]
    assert stages == [("map", (0,)), ("reduce", (0, 1)), ("reduce", (1,)), ("conform", (1,))]


@pytest.mark.parametrize(
    ("build", "uses_tables", "modules"),
    [
        (lambda rows: rows.map_batches(list), False, []),
        (lambda rows: rows.map_batches(list, format="arrow"), True, []),
        (lambda rows: rows.map_batches(list, format="pandas"), True, ["pandas"]),
    ],
)
def test_a_step_says_what_it_imports(build, uses_tables, modules):
    dataset = build(overhand.from_items([]))
    submission = actions.prepare(actions.Action(Call.to("iterate"), dataset._node))
    assert submission.uses_tables == uses_tables
    assert [name for code in submission.code for name in code.modules] == modules


def test_a_format_says_what_it_imports(out):
    for output_format, uses_tables in (overhand.Text(), False), (overhand.Parquet(), True):
        settings = {"output_format": output_format}
        submission = prepare(overhand.Job(), overhand.Pairs([]), out, False, settings)
        assert submission.uses_tables == uses_tables


def test_any_function_ends_what_is_known_of_placement():
    distinct = overhand.from_items([(1, 2)]).distinct(0)
    assert distinct.distinct(0).explain().count("shuffle") == 1
    assert distinct.filter(lambda pair: pair[0]).distinct(0).explain().count("shuffle") == 2


def test_a_job_is_applied_to_items_that_two_steps_share(either):
    shared = either.from_items([1, 2]).map(lambda n: (n % 1, n))
    assert sorted(shared.apply(overhand.Job()).union(shared)) == [(0, 1), (0, 1), (0, 2), (0, 2)]
