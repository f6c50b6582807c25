"""Telling whether a job is what an earlier one was, for `reuse` and `resume`."""
