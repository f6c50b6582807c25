"""The environment and the random numbers that a task turns out to have used."""

import functools
import locale
import os
import random
import time

import numpy as np
import pytest

import overhand


@pytest.fixture
def run(solo, write, ledger):
    """Map one record. Return what came of it, and whether the function was called."""
    path = write("a", "once\n")

    def run(function):
        def noting(line):
            ledger.note(line)
            return function()

        (item,) = solo.read(path).map(noting).with_settings(reuse=True)
        return item, bool(ledger.take())

    return run


READERS = {
    "get": lambda: os.environ.get("FERRY", "none"),
    "getenv": lambda: os.getenv("ferry".upper(), "none"),
    "bytes": lambda: os.environb.get(b"FERRY", b"none").decode(),
    "expandvars": lambda: os.path.expandvars("$FERRY").replace("$FERRY", "none"),
}


@pytest.mark.parametrize("name", READERS)
def test_a_task_is_reused_while_the_variables_that_it_read_are_the_same(run, monkeypatch, name):
    read = READERS[name]
    assert run(read) == ("none", True)
    monkeypatch.setenv("FERRY", "early")
    assert run(read) == ("early", True)
    monkeypatch.setenv("SOMETHING_ELSE", "1")
    assert run(read) == ("early", False)
    monkeypatch.setenv("FERRY", "late")
    assert run(read) == ("late", True)
    monkeypatch.delenv("FERRY")
    assert run(read) == ("none", False)


def test_every_variable_counts_for_a_task_that_lists_them(run, monkeypatch):
    def ferries():
        return [name for name in os.environ if name.startswith("FERRY_")]

    assert [run(ferries), run(ferries)] == [([], True), ([], False)]
    monkeypatch.setenv("FERRY_1", "early")
    assert run(ferries) == (["FERRY_1"], True)


def test_the_time_zone_counts_although_only_c_reads_it(run, monkeypatch):
    def hour():
        return time.localtime(0).tm_hour

    monkeypatch.setenv("TZ", "AAA-3")
    assert [run(hour), run(hour)] == [(3, True), (3, False)]
    monkeypatch.setenv("TZ", "AAA-5")
    assert run(hour) == (5, True)


@pytest.mark.parametrize("name", ["LANG", "LC_ALL", "LC_CTYPE", "LC_COLLATE", "LC_TIME"])
def test_the_locale_counts_although_only_c_reads_it(run, monkeypatch, name):
    def in_order():
        locale.setlocale(locale.LC_ALL, "")
        return sorted("ab", key=locale.strxfrm)

    monkeypatch.setenv(name, "C")
    assert [run(in_order)[1], run(in_order)[1]] == [True, False]
    monkeypatch.setenv(name, "POSIX")
    assert run(in_order)[1]


def test_the_summary_names_the_variable_and_no_entry_holds_its_value(
    solo, solo_cache, write, monkeypatch
):
    class Signed(overhand.Job):
        def map(self, _, line):
            yield line, len(os.environ["TOKEN"])

    path = write("a", "once\n")
    for secret in ("first secret", "second secret"):
        monkeypatch.setenv("TOKEN", secret)
        result = solo.run(Signed(), path, reuse=True, reducers=0)
    assert "map ran again: the variable TOKEN changed" in result.outcome.reuse
    files = [path for path in solo_cache.rglob("*") if path.is_file()]
    assert files and not any(b" secret" in path.read_bytes() for path in files)


def test_a_relative_path_means_another_file_in_another_folder(run, tmp_path, monkeypatch):
    def read():
        with open("rate") as file:
            return file.read()

    for name in ("north", "south"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "rate").write_text(name)
        monkeypatch.chdir(tmp_path / name)
        assert [run(read), run(read)] == [(name, True), (name, False)]


@pytest.fixture
def _restoring_the_generators():
    states = random.getstate(), np.random.get_state()
    yield
    random.setstate(states[0])
    np.random.set_state(states[1])


@pytest.mark.usefixtures("_restoring_the_generators")
@pytest.mark.parametrize("library", [random, np.random], ids=["random", "numpy"])
def test_a_task_that_drew_is_reused_only_from_the_same_seed(run, library):
    def draw():
        return library.random()

    def run_from(seed):
        library.seed(seed)
        return run(draw)

    first, _ = run_from(1)
    assert run_from(1) == (first, False)
    for later, has_run in (run(draw), run_from(2)):
        assert has_run and later != first


def test_a_task_that_drew_from_its_own_generator_is_reused_only_from_the_same_seed(run):
    def run_from(seed):
        generator = random.Random(seed)
        return run(lambda: generator.random())

    first, _ = run_from(1)
    assert run_from(1) == (first, False)
    other, has_run = run_from(2)
    assert has_run and other != first


@pytest.mark.usefixtures("_restoring_the_generators")
def test_a_task_that_could_draw_but_did_not_is_reused_whatever_the_seed(run):
    def hardly_ever():
        return random.random() if time.time() < 0 else 0

    random.seed(1)
    assert run(hardly_ever) == (0, True)
    random.seed(2)
    assert run(hardly_ever) == (0, False)


def test_a_task_that_made_a_generator_without_a_seed_is_never_reused(run):
    def unseeded():
        return np.random.default_rng().random()

    def seeded():
        return np.random.default_rng(1).random()

    assert run(unseeded) != run(unseeded)
    assert [run(seeded)[1], run(seeded)[1]] == [True, False]


@functools.cache
def salt():
    return random.random()


@pytest.mark.usefixtures("_restoring_the_generators")
def test_a_draw_that_a_cache_holds_counts_for_the_later_tasks_too(solo, write):
    paths = [write(name, "once\n") for name in "abc"]

    def salts(seed):
        random.seed(seed)
        return set(solo.read(paths).map(lambda _: salt()).with_settings(reuse=True))

    assert salts(1).isdisjoint(salts(2))
