"""How often does each word occur?

python examples/wordcount.py examples/data/harbour.txt frequencies
"""

import sys

import overhand


class WordCount(overhand.Job):
    def map(self, offset, line):
        for word in line.split():
            yield word, 1

    def reduce(self, word, counts):
        yield word, sum(counts)

    combine = reduce


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    overhand.run(WordCount(), input=sys.argv[1], output=sys.argv[2])
