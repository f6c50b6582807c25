"""Keeping finished tasks, and telling whether they are still good.

An *entry* is what one attempt made: its result and its files (`entries`). Entries lie on a *shelf*,
which is a folder of bounded size (`shelf`). An attempt first looks there (`memo`), and if it finds
its work done it ends at once, so to the scheduler a hit is only a quick attempt. Otherwise it runs,
and its runner's `keeper` decides whether and when to write an entry. The master, or whoever drives
the job, keeps a *record* of it, against which a later `resume` is checked (`resuming`).

An entry serves a task that has the same input and the same layout, and also:

    for reuse    the same fingerprint, and nothing changed that the `witness` saw its code look at
    for resume   a job that the task's own job resumes, whatever the code

The input of a later stage is known by the digests of its contents. So nothing is ever invalidated:
work that came out differently simply leads to other names.

Whatever goes wrong here is a miss, or an entry that is not written. It never fails a job.
"""
