"""A workload's functions as an Overhand job and as a pipeline, with default settings."""

from functools import partial

import overhand

FORMATS = {"csv": overhand.Csv(), "jsonl": overhand.JsonLines()}


def format_of(workload):
    return FORMATS.get(workload.data.partition(".")[2], overhand.Text())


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
    members["input_format"] = format_of(workload)
    return type("Benchmark", (overhand.Job,), members)()


def run_job(client, workload, source, target):
    client.run(job_for(workload), source, target)


def run_rows(client, workload, source, target):
    if workload.partition:
        raise NotImplementedError("Only a job has a partition hook.")
    pairs = client.read(source, format_of(workload)).flat_map(partial(workload.map, None))
    if workload.adds:
        pairs = pairs.group_by(0, reducers=workload.reducers).aggregate(overhand.agg.sum(1))
    elif workload.is_grouped:
        pairs = pairs.group_by(lambda pair: pair[0][0], value=1, order_by=1).reduce(workload.reduce)
    elif workload.reduce:
        pairs = pairs.group_by(0, value=1).reduce(workload.reduce)
    else:
        pairs = pairs.sort(0)
    pairs.write(target)
