"""Running one attempt at one task, in this process.

A runner gives an `attempt` its `assignment`. The attempt sets up the stage's steps, each as a
`running_step`, and `chain` joins them, so that each fills the kernel Sink of the next:

    input     `cursor` goes through a split, which `reading` opens; or `reduce` merges buckets
    steps     `map` gives pairs to a job; `item_steps` gives items to a pipeline's step, with
              `batching` and `concurrent_calls`; `skipping` passes over bad records
    outputs   `shuffling` makes buckets, `writing` makes part files, and `sample` keeps keys

An attempt may end before its input does: `shedding` leaves the rest to idle slots, and `rollback`
keeps the records before one that failed. Either is a *cut*, which `state` must allow.

Another thread watches `activity` for signs of life. `failure` turns an error into a report.
"""
