"""What clients and workers both know of the packages that follow a job.

A worker tells the master of its *environment*: its Python, its platform and what it has installed.
For each kind of environment, the client works out a *shipment*: an archive for every package that
the job needs and those workers lack. A worker unpacks a shipment into two *sites*, which go before
its own packages in that job's task processes and in no others. One is for libraries, which are
large and seldom change, and one for the user's own packages, which change with every edit.

The client's part is `overhand._packages`, and the worker's is `overhand_worker.packages`.
"""
