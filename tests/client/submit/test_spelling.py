"""A near miss of a setting or hook is refused, and an honest name is not."""

from dataclasses import dataclass

import pytest

import overhand


def run(job):
    return list(overhand.run(job, overhand.Pairs([(0, 1)]), inline=True))


def method(self, *arguments):
    return None


@pytest.mark.parametrize(
    "name, value, right",
    [
        ("reducer", 3, "reducers"),
        ("num_reducers", 3, "reducers"),
        ("num_reducer", 3, "reducers"),
        ("input_fmt", overhand.Csv(), "input_format"),
        ("REDUCERS", 3, "reducers"),
        ("input_fromat", overhand.Csv(), "input_format"),
        ("partioner", overhand.RangePartitioner(), "partitioner"),
        ("skip_bad_record", 1, "skip_bad_records"),
        ("reducer", method, "reduce"),
        ("reduse", method, "reduce"),
        ("gruop", staticmethod(method), "group"),
        ("finishMap", method, "finish_map"),
        ("set_up", method, "setup"),
        ("cleanup", method, "finish_map or finish_reduce"),
        ("mapper_final", method, "finish_map"),
    ],
)
def test_a_near_miss_is_refused(name, value, right):
    with pytest.raises(overhand.UsageError, match=f" {name}, but the .* is called {right}\\."):
        run(type("Misspelt", (overhand.Job,), {name: value})())


def test_a_parameter_that_nothing_reads_is_a_near_miss_too():
    @dataclass
    class Field(overhand.Job):
        reducer: int = 3

    class Assigned(overhand.Job):
        def __init__(self):
            self.reducer = 3

    for job in (Field(), Assigned()):
        with pytest.raises(overhand.UsageError, match="called reducers"):
            run(job)


def test_names_that_the_job_uses_are_its_own():
    @dataclass
    class Honest(overhand.Job):
        timeout: int = 5
        fields, groups, output_folder, _reducer = (), 2, "", 3

        def map(self, key, value):
            yield key, self.reduced(value)

        def reduced(self, value):
            return value + self.timeout

        def reduce_all(self):
            pass

    assert run(Honest()) == [(0, 6)]


def test_an_attribute_that_a_helper_module_reads_is_the_jobs_own(write, monkeypatch):
    helper = write("waiting.py", "def patience(job):\n    return job.timeout\n")
    monkeypatch.syspath_prepend(helper.parent)

    class Patient(overhand.Job):
        timeout = 5

        def map(self, key, value):
            import waiting

            yield key, waiting.patience(self)

    assert run(Patient()) == [(0, 5)]


def test_so_is_one_that_a_text_names():
    class Formats(overhand.Job):
        timeout = 5

        def map(self, key, value):
            yield key, "{0.timeout}".format(self)  # noqa: UP030, UP032

    assert run(Formats()) == [(0, "5")]
