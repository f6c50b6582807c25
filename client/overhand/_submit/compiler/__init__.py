"""The one compiler, from steps to a graph of stages.

The `builder` holds a dataset as *branches*, which are stages that have no output yet. It can start
a branch on some files, add a step to it, apply a job to it, shuffle it, and write it. A job or a
chain needs only three of those: read, apply, write. A pipeline is a `recipe` of `nodes`, one for
each `call`, and each node compiles itself with the same moves.

`fusion` says whether a job can run in the tasks of the step before it, and `shedding` marks the
finished graph's stages whose tasks may be cut.
"""
