"""A cache of finished tasks, for `reuse` and `resume`.

An *entry* is what one attempt made: its result and its files (`entries`). Entries lie in the
*cache*, which is a folder of bounded size (`cache`), under names that `keys` works out. A worker
first looks a task up there (`lookup`), and on a hit the attempt ends at once, so to the scheduler a
hit is only a quick attempt. Otherwise the task runs, and the worker's `writer` decides whether and
when it gets an entry. The master keeps a *record* of each job (`records`), against which a later
`resume` is checked (`resuming`).

An entry serves a task that has the same input and the same layout, and also:

    for reuse    the same fingerprint, which the client takes of the code, and no change in the
                 `dependencies` that the task's process noted as it ran (`tracking`)
    for resume   a job that the task's own job resumes, whatever the code

The input of a later stage is known by the digests of its contents. So nothing is ever invalidated:
work that came out differently simply leads to other names.

Whatever goes wrong here is a miss, or an entry that is not written. It never fails a job.
"""
