"""How much later a job starts when its packages have to follow it, the first time and afterwards.

python benchmarks/packages.py [CLUSTER]

CLUSTER is as Client takes it, and its workers should lack NumPy and pandas. Each time is that of a
whole program, from the start of Python to its end, with a job of one item.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRIALS = 15
PROGRAM = """
import overhand

def work(item):
    import {module}
    return item

if __name__ == "__main__":
    assert list(overhand.from_items([1]).map(work)) == [1]
"""


def seconds_for(script):
    began = time.perf_counter()
    subprocess.run([sys.executable, script], check=True)
    return time.perf_counter() - began


def main():
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", DO_NOT_TRACK="1")
    if sys.argv[1:]:
        os.environ["OVERHAND_CLUSTER"] = sys.argv[1]
    with tempfile.TemporaryDirectory() as folder:
        scripts = {name: Path(folder, f"uses_{name}.py") for name in ("os", "numpy", "pandas")}
        for module, script in scripts.items():
            script.write_text(PROGRAM.format(module=module))
        first = {module: seconds_for(script) for module, script in scripts.items()}
        rounds = [{m: seconds_for(script) for m, script in scripts.items()} for _ in range(TRIALS)]
    later = {module: statistics.median(trial[module] for trial in rounds) for module in scripts}
    print("| The job imports | First run | Later runs | More than with no package |")
    print("|---|---|---|---|")
    for module in scripts:
        extra = later[module] - later["os"]
        print(f"| `{module}` | {first[module]:.2f} s | {later[module]:.2f} s | {extra:.2f} s |")


if __name__ == "__main__":
    main()
