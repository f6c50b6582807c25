"""For `many_cores.py`: runs a whole program on one metered worker, and notes the serial times."""

import json
import os
import sys
import time
from pathlib import Path

import psutil
import with_overhand

import overhand

PROGRAMS = {"report": with_overhand.report, "join": with_overhand.join}


def used(*processes):
    return sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))


def main(name, slots, data, folder):
    daemons = Path(__file__).with_name("daemons")
    os.environ.update(METERS=folder, PYTHONPATH=f"{daemons}{os.pathsep}{os.environ['PYTHONPATH']}")
    with overhand.LocalCluster(workers=1, slots=int(slots)) as cluster:
        os.environ["OVERHAND_CLUSTER"] = str(cluster.connection_file)
        master, agent = (psutil.Process(one.pid) for one in (cluster.master, *cluster.workers))
        master_start, agent_start = used(master), used(agent)
        PROGRAMS[name](Path(data), Path(folder, "out"))
        serial = {
            # The master and the agent start side by side. The agent's children are fork servers.
            "start": max(master_start, agent_start) + used(*agent.children()),
            "master": used(master) - master_start,
            "agent": used(agent) - agent_start,
        }
    Path(folder, "serial").write_text(json.dumps(serial | {"client": time.process_time()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
