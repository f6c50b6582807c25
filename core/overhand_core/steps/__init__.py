"""The steps that a stage is made of, as they travel to the tasks.

`base.Step` is the one type that the compiler and the tasks know. A step declares what it does and
what it needs, and nothing outside this folder asks which class it has.

Most steps are calls of a pipeline. Each takes items, and gives a kernel `Sink` that passes on what
it makes of them. Those in `grouping` and `joins` end a stage by giving each item a key, and start
the next stage with their `reduce` hook. `job` makes a step of a user's `Job`, which takes pairs and
has only hooks.

To add a step, write its class here, and the method of `Dataset` that makes it.
"""
