"""When to run a combiner, and whether it may be trusted.

A combiner is *sound* if `reduce` gives the same result with and without it.

- `combiner` runs a combiner while it shrinks the data, and rejects it if a key vanishes.
- `check` samples the task's own values, and makes test cases of them.
- `trials` calls `reduce` on each case twice: with the raw values, and with some combined.
- `comparing` tells a real difference between the two results from rounding and chance.
- `sandbox` is a forked process in which those extra calls leave no trace.
- `bytecode` answers all of this package's questions about a hook's code, and lets the kernel stand
  in for the commonest hooks.
"""
