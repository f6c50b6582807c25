"""One word count, written in each of the ways that people write them for Hadoop Streaming."""

TEXT = "\ufeffa b a\r\nc\n\nab a"
MAPPER = """#!/usr/bin/env python3
import sys
for line in sys.stdin:
    for word in line.split():
        print(f"{word}\\t1")
"""
REDUCER = """#!/usr/bin/env python3
import itertools, sys
rows = (line.rstrip("\\n").split("\\t") for line in sys.stdin)
for word, group in itertools.groupby(rows, lambda row: row[0]):
    print(f"{word}\\t{sum(int(count) for _, count in group)}")
"""
_AWK_MAP = """awk '{ for (i = 1; i <= NF; i++) print $i "\\t1" }\'"""
_PRINT = 'print w "\\t" n'
_AWK_SUM = f"awk 'NR > 1 && $1 != w {{ {_PRINT}; n = 0 }} {{ w = $1; n += $2 }} END {{ {_PRINT} }}'"
WORD_COUNTS = {
    "python": [
        "-files",
        "mapper.py,reducer.py",
        "-mapper",
        "mapper.py",
        "-reducer",
        "python3 reducer.py",
        "-combiner",
        "./reducer.py",
    ],
    "awk": ["-mapper", _AWK_MAP, "-reducer", _AWK_SUM],
    "shell": [
        "-mapper",
        "grep -o [a-z]\\+",
        "-reducer",
        """sh -c 'uniq -c | sed -E "s/ *([0-9]+) (.*)\\t/\\2\\t\\1/"'""",
    ],
}
# Text's hash starts from 1: "a" is 31 + 97, and "ab" is 31 * 128 + 98.
IN_TWO_PARTS = {"part-00000": b"a\t3\nab\t1\nc\t1\n", "part-00001": b"b\t1\n"}
