"""Small whole files are read many at a time, and nothing can tell."""

import time

import pytest

import overhand
from overhand import WholeFiles


@pytest.fixture
def files(write):
    """Mostly small ones, with some that have to be read alone."""
    texts = {f"{n:03}.txt": f"{n}\n" * (40_000 if n % 70 == 69 else n % 3) for n in range(200)}
    return {str(write(name, text)): text for name, text in texts.items()}


class Paths(overhand.Job):
    input_format, reducers = WholeFiles(), 0

    def map(self, name, text):
        yield name, (self.task.input_path, text)


def test_each_file_keeps_its_path(either, files, tmp_path):
    pairs = list(files.items())
    items = either.read(tmp_path / "in", WholeFiles(), with_path=True)
    assert list(items) == [(pair[0], pair) for pair in pairs]
    assert list(either.run(Paths(), tmp_path / "in")) == [(pair[0], pair) for pair in pairs]


def test_a_bad_file_is_named_or_skipped(client, files, tmp_path):
    items = client.read(tmp_path / "in", WholeFiles())
    failing = items.map(lambda file: 1 / (not file[0].endswith("017.txt")))
    with pytest.raises(overhand.JobFailed, match=r"Input: .*017\.txt\n"):
        failing.count()
    (tmp_path / "in/101.txt").write_bytes(b"fine\n\xff")
    with pytest.raises(overhand.JobFailed, match=r"101\.txt:2"):
        items.count()
    assert failing.with_settings(skip_bad_records=2).count() == len(files) - 2


def test_a_file_that_changes_fails_the_job(files, tmp_path):
    def spoil(file):
        (tmp_path / "in/199.txt").write_text("another text")

    with pytest.raises(overhand.Error, match=r"199\.txt changed while"):
        overhand.Client("inline").read(tmp_path / "in", WholeFiles()).map(spoil).count()


def test_a_slow_task_sheds_among_them(client, write, tmp_path, out):
    names = [str(write(f"{n:03}", "x")) for n in range(150)]
    items = client.read(tmp_path / "in", WholeFiles())
    result = items.map(lambda file: time.sleep(0.02) or file[0]).write(out)
    assert len(result.parts) > 1
    assert result.head(200) == names
