"""Draws the README's chart, from the figures that `programs.py` and `run.py` saved with `--chart`.

python benchmarks/chart.py FILE
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parents[1] / "build" / "benchmark-figures"
HELP = "save these figures as their half of the chart, and draw it to this file"
PANELS = {
    "programs": "Whole programs, from starting Python to its exit",
    "jobs": "Single jobs, on engines that are already running",
}


class Series(NamedTuple):
    legend: str
    colour: str
    seconds: dict  # by the name of a program or a job


def save(panel, series):
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{panel}.json").write_text(json.dumps([one._asdict() for one in series], indent=1))


def names_in(series):
    return list(dict.fromkeys(name for one in series for name in one.seconds))


def draw_panel(axes, title, series):
    names, height = names_in(series), 0.85 / len(series)
    # Without a limit, one slow bar would flatten the rest.
    longest = 6 * statistics.median(taken for one in series for taken in one.seconds.values())
    for row, (legend, colour, seconds) in enumerate(series):
        places = [names.index(name) + row * height for name in seconds]
        lengths = [min(taken, longest) for taken in seconds.values()]
        labels = [f"{taken:.2f}{' (cut off)' * (taken > longest)}" for taken in seconds.values()]
        bars = axes.barh(places, lengths, height, label=legend, color=colour)
        axes.bar_label(bars, labels, padding=2, fontsize=7)
    axes.set_yticks([number + (0.85 - height) / 2 for number in range(len(names))], names)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel("Seconds; shorter is better")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(
        title=title,
        title_fontproperties={"weight": "bold", "size": 11},
        alignment="left",
        frameon=False,
        fontsize=9,
        loc="lower left",
        bbox_to_anchor=(0, 1),
    )


def draw(path):
    from matplotlib.figure import Figure

    panels = {
        title: [Series(**one) for one in json.loads(saved.read_text())]
        for panel, title in PANELS.items()
        if (saved := FOLDER / f"{panel}.json").exists()
    }
    if not panels:
        raise SystemExit("No figures are saved. Run programs.py or run.py with --chart.")
    bars = [0.12 * len(names_in(series)) * (len(series) + 1) for series in panels.values()]
    margins = sum(1 + 0.2 * len(series) for series in panels.values())
    figure = Figure(figsize=(7.5, sum(bars) + margins), layout="constrained")
    rows = figure.subplots(len(panels), squeeze=False, height_ratios=bars)
    for (axes,), (title, series) in zip(rows, panels.items(), strict=True):
        draw_panel(axes, title, series)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, facecolor="white", dpi=130)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    draw(parser.parse_args().file)
