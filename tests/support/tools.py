import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("OVERHAND_TEST_TOOLS", "/opt/overhand-test-tools"))  # see .ci/prepare


def wait_until(condition, seconds=60):
    """Return the condition's first true value. The limit only keeps a bug from hanging the run."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def parts(folder):
    """The lines of each output file, in name order."""
    return [path.read_text().splitlines() for path in sorted(Path(folder).glob("part-*"))]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def python(*arguments, cwd=None, stdin=None, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        input=stdin,
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        capture_output=True,
        text=True,
    )


def command(*arguments, **options):
    return python("-P", "-m", "overhand", *arguments, **options)


def leftovers(cluster_folder):
    """Scratch files and job folders that a cluster holds."""
    patterns = ("scratch*/*/*", "store/jobs/*", "store/cache/.*")
    return [path for pattern in patterns for path in Path(cluster_folder).glob(pattern)]
