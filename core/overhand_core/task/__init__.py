"""Running one attempt at one task, in this process.

A runner gives an `attempt` its `assignment`. The attempt sets up the stage's steps, each as a
`running_step`, and `chain` joins them, so that each fills the kernel Sink of the next:

    input     `feeding` reads a split, with `reading` and `walking`; or `reduce` merges buckets
    steps     `map` gives pairs to a job; `piping` gives items to a pipeline's step, with
              `batching` and `calling`; `skipping` passes over bad records
    outputs   `shuffling` makes buckets, `writing` makes part files, and `sample` keeps keys

Another thread watches the attempt: `activity` shows that it is alive, `shedding` stops it early,
and `observed` is what the profile sees. `failure` turns an error into a report.
"""
