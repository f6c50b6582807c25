"""Times each feature beside a plain loop on one core, and checks that their outputs agree.

python benchmarks/features.py [--only WORD]... [--rows N]... [--way WAY]... [--cluster CLUSTER]...

The `library` way uses a client that is already connected. The `command` way starts `overhand run`,
and with it a temporary cluster if that is "local"; its loop starts a Python too. For Compose, run
`overhand up` and pass `--cluster compose:PROJECT`. Every run uploads its input anew.

`--rows 600000` runs the whole table in a few minutes.
"""

import argparse
import contextlib
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import overhand
from environment import LOCAL
from feature_files import KINDS, batches, fingerprint, read_text, write_text
from feature_table import FEATURES, parse

FOLDER = Path(__file__).parents[1] / "build" / "benchmark-data" / "features"
SMALL, LARGE = 1_000, 1_500_000
ROWS_IN_A_WHOLE_FILE = 300
COMMAND = [sys.executable, "-m", "overhand"]


def hits(count):
    below = random.Random(0).randrange
    for _ in range(count):
        moment = f"2024-03-{1 + below(28):02}T{below(24):02}:{below(60):02}:{below(60):02}"
        price = f"{below(100)}.{below(100):02}"
        yield f"{moment}\tu{below(count // 25 + 1)}\t/page/{below(500)}\t{below(1000)}\t{price}"


def lines_in(folder):
    return [line for path in sorted(folder.iterdir()) for line in read_text(path)]


def input_of(source, count):
    """Made once and kept. The loop's copy of `Records` is pickles, hidden from Overhand."""
    source = "text" if source == "memory" else source
    if (folder := FOLDER / f"{source.replace(' ', '-')}-{count}").exists():
        return folder
    items = list(hits(count)) if source == "text" else lines_in(input_of("text", count))
    kind = KINDS[source]
    shutil.rmtree(partial := FOLDER / "partial", ignore_errors=True)
    partial.mkdir(parents=True)
    if not isinstance(kind.format, overhand.Text | overhand.WholeFiles):
        items = list(map(parse, items))
    if source == "Records":
        items = list(enumerate(items))
        overhand.Client("inline").from_items(items).write(partial, kind.format)
    size = ROWS_IN_A_WHOLE_FILE if source == "whole files" else -(-count // kind.files)
    for number, share in enumerate(batches(items, size)):
        kind.write(partial / f"{'.' * (source == 'Records')}{number:05}{kind.suffix}", share)
    return partial.rename(folder)


def by_overhand(client, feature, source, target):
    """`source` is a folder, or a list for a feature that starts from memory."""
    sink, is_held = KINDS[feature.sink], feature.source == "memory"
    given = None if is_held else KINDS[feature.source].format
    if not callable(feature.overhand):
        source = overhand.Pairs(enumerate(source)) if is_held else overhand.Input(source, given)
        client.run(feature.overhand, source, target, output_format=sink.format, **sink.options)
        return
    result = feature.overhand(client.from_items(source) if is_held else client.read(source, given))
    if isinstance(result, list):
        target.mkdir()
        write_text(target / "part-0", result)
    else:
        result.write(target, sink.format, **sink.options)


def by_loop(feature, source, target):
    items, sink = source, KINDS[feature.sink]
    if feature.source != "memory":
        kind = KINDS[feature.source]
        paths = sorted(source.glob(f"*{kind.suffix}"))
        items = itertools.chain.from_iterable(map(kind.read, paths))
    target.mkdir()
    sink.write(target / f"part-0{sink.suffix}", feature.loop(items))


def loaded(feature, folder):
    return lines_in(folder) if feature.source == "memory" else folder


def contenders(name, way, client, cluster, folder):
    """Overhand and the loop, each as a function of the output's folder."""
    feature = FEATURES[name]

    def command(*arguments):
        return lambda target: subprocess.run(
            [*arguments, target], check=True, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )

    if isinstance(feature.loop, str):
        options = ["--cluster", client.name if client else cluster, *feature.overhand]
        script = f'mkdir "$1" && cat "$0"/* | {feature.loop} > "$1"/part-0'
        streaming = command(*COMMAND, "streaming", *options, "-input", folder, "-output")
        return streaming, command("sh", "-c", script, folder)
    if way == "command":
        return (
            command(
                *COMMAND,
                "run",
                __file__,
                "--cluster",
                cluster,
                "--",
                "--once",
                "overhand",
                name,
                folder,
            ),
            command(sys.executable, __file__, "--once", "loop", name, folder),
        )
    source = loaded(feature, folder)
    return (
        lambda target: by_overhand(client, feature, source, target),
        lambda target: by_loop(feature, source, target),
    )


def processor_seconds():
    """Of this process and all that it has started, which leaves out a Compose cluster."""
    import psutil

    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def measure(run, feature):
    with tempfile.TemporaryDirectory() as scratch:
        used, started = processor_seconds(), time.perf_counter()
        run(target := Path(scratch, "out"))
        seconds, used = time.perf_counter() - started, processor_seconds() - used
        return seconds, used, fingerprint(target, feature.sink, feature.is_ordered)


def compare(name, rows, way, client, cluster):
    feature = FEATURES[name]
    folder = input_of(feature.source, int(rows * feature.share))
    if cluster != "local":
        for path in folder.iterdir():
            os.utime(path)  # The cluster would otherwise use its copy.
    ours, plain = contenders(name, way, client, cluster, folder)
    seconds, used, found = measure(ours, feature)
    loop_seconds, _, expected = measure(plain, feature)
    figures = f"{seconds:.2f} | {used:.2f} | {loop_seconds:.2f} | {seconds / loop_seconds:.2f}"
    verdict = "" if found == expected else " The outputs differ."
    print(f"| {name} | {figures} |{verdict}", flush=True)
    return found == expected


@contextlib.contextmanager
def warm_client(cluster):
    with contextlib.ExitStack() as stack:
        if cluster == "local":
            cluster = stack.enter_context(overhand.LocalCluster(workers=2, slots=1))
        client = stack.enter_context(overhand.Client(cluster))
        client.from_items(range(10)).count()
        yield client


def run_once(who, name, folder, target):
    source = loaded(feature := FEATURES[name], Path(folder))
    if who == "loop":
        by_loop(feature, source, Path(target))
    else:
        with overhand.Client() as client:
            by_overhand(client, feature, source, Path(target))


def named(word):
    names = [word] if word in FEATURES else [name for name in FEATURES if word in name]
    return names or sys.exit(f"No feature has {word!r} in its name: {', '.join(FEATURES)}.")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", action="append", help="a feature, or else a part of some names")
    parser.add_argument("--rows", action="append", type=int, help=f"default: {SMALL} and {LARGE}")
    parser.add_argument("--way", action="append", choices=["library", "command"])
    parser.add_argument("--cluster", action="append", help="default: local")
    parser.add_argument("--once", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        return run_once(*options.once)
    os.environ.update(LOCAL)  # not under --once, whose cluster `overhand run` has chosen
    names = dict.fromkeys(name for word in options.only or [""] for name in named(word))
    agreed = []
    for cluster, way, rows in itertools.product(
        options.cluster or ["local"], options.way or ["library"], options.rows or [SMALL, LARGE]
    ):
        print(f"\n{rows:,} rows, {way}, {cluster}; in seconds\n")
        print("| Feature | Overhand | Its processor time | Loop | Overhand / loop |")
        print("|---|---:|---:|---:|---:|")
        with warm_client(cluster) if way == "library" else contextlib.nullcontext() as client:
            agreed += [compare(name, rows, way, client, cluster) for name in names]
    return None if all(agreed) else "Some outputs differ from the loop's."


if __name__ == "__main__":
    sys.exit(main())
