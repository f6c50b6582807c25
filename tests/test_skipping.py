import json
import os

import pytest

import overhand
from support.tools import contents, parts


class Sum(overhand.Job):
    reducers = 1

    def map(self, offset, line):
        self.count("lines")
        yield "lines", 1
        yield "sum" if line != "set" else {line}, 0 if line == "set" else int(line)

    def reduce(self, key, numbers):
        yield key, sum(numbers)


class DiesFirst(Sum):
    def finish_map(self):
        if self.task.attempt == 0:
            os._exit(1)


TEXT = b"1\noops\n2\r\ncaf\xe9\n" + b"3\n" * 30 + b"set\n"


def test_records_are_skipped_whole_and_exactly_once(client, write, tmp_path):
    text, outputs = write("n.txt", TEXT), []
    for job, size in ((Sum(), 1000), (DiesFirst(), 20)):
        outputs.append(out := tmp_path / str(size))
        result = client.run(job, input=text, output=out, skip_bad_records=3, split_size=size)
        assert parts(out) == [["lines\t32", "sum\t93"]]
        assert (result.counters["lines"], result.counters["skipped_records"]) == (32, 3)
        assert [warning.split(": ")[0] for warning in result.warnings] == [
            f"Skipped {text}:{line}" for line in (2, 4, 35)
        ]
    assert contents(outputs[0]) == contents(outputs[1])
    kept = list(map(json.loads, (out / "_skipped/records.jsonl").read_text().splitlines()))
    assert [entry["record"] for entry in kept] == ["oops", "caf\\xe9", "set"]
    assert (kept[0]["input"], kept[0]["error"][:10]) == (f"{text}:2", "ValueError")
    client.run(overhand.Job(), input=write("clean", "1"), output=out, overwrite=True)
    assert not (out / "_skipped").exists()


@pytest.mark.parametrize("split_size", [5, 1000])
def test_the_limit_is_for_the_whole_job(client, write, out, split_size):
    with pytest.raises(overhand.JobFailed, match="(?s)(?=.*skip_bad_records=2)(?=.*n.txt:35)"):
        client.run(
            Sum(), input=write("n.txt", TEXT), output=out, skip_bad_records=2, split_size=split_size
        )
    assert not out.exists()


@pytest.mark.parametrize(
    "settings", [{"reducers": 0}, {"reducers": 2, "partitioner": overhand.RangePartitioner()}]
)
def test_other_kinds_of_job(client, write, settings):
    result = client.run(
        Sum(), input=write("t", "x\n" * 30 + "5\n"), skip_bad_records=30, **settings
    )
    assert list(result) == [("lines", 1), ("sum", 5)]
    assert result.warnings[-1].startswith("Skipped 10 more records")
