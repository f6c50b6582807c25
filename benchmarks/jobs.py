"""A workload as an Overhand job, with default settings."""

import overhand

FORMATS = {"csv": overhand.Csv(), "jsonl": overhand.JsonLines()}


def job_for(workload):
    """The functions become hooks as they are, with no call in between."""
    hooks = {"map": workload.map, "reduce": workload.reduce}
    if workload.adds:
        hooks["combine"] = workload.reduce
    if workload.is_grouped:
        hooks["group"] = lambda key: key[0]
    if place := workload.partition:
        hooks["partition"] = lambda key, value, n: place(key, n)
    members = {name: staticmethod(hook) for name, hook in hooks.items() if hook}
    members["reducers"] = workload.reducers
    members["partitioner"] = None if workload.reduce else overhand.RangePartitioner()
    members["input_format"] = FORMATS.get(workload.data.partition(".")[2], overhand.Text())
    return type("Benchmark", (overhand.Job,), members)()
