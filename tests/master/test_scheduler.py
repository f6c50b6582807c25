import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from overhand_core.errors import UsageError
from overhand_core.files.descriptions import InputFile, Output
from overhand_core.messages import workers as m
from overhand_core.plan.graph import InputFiles, Shipment
from overhand_core.plan.results import FailureKind, MapOutput, TaskResult
from support.graphs import OUTPUT
from support.transcript import Transcript, buckets, chain, graph, mapping, reducing, spec


def test_maps_then_reduces_then_nothing_is_left():
    cluster = Transcript("a", "b")
    cluster.submit("j", maps=3, reducers=1)
    assert cluster.running() == {"a": ["j map 0"], "b": ["j map 1"]}
    cluster.finish("b")
    cluster.finish("a")
    assert cluster.running() == {"b": ["j map 2"]}
    cluster.finish("b")
    assert cluster.running() == {"a": ["j reduce 0"]}
    cluster.finish("a")
    assert cluster.ended["j"].status.state == "succeeded"
    assert not cluster.scheduler.jobs
    assert not any(worker.running or worker.stage_infos for worker in cluster.scheduler.workers)


def test_a_new_job_gets_its_share_of_slots():
    cluster = Transcript("a", slots=4)
    cluster.submit("old", maps=50, reducers=1)
    cluster.submit("new", maps=50, reducers=1)
    for _ in range(10):
        cluster.finish("a")
    assert sorted(attempt.job for attempt in cluster.attempts("a")) == ["new", "new", "old", "old"]


def test_a_worker_that_is_installing_a_jobs_packages_serves_other_jobs():
    cluster = Transcript("a")
    cluster.event("submit", replace(spec("big", 2, 1), shipments=(Shipment((), "any"),)))
    waiting_for = cluster.scheduler.jobs["big"].status(cluster.now).waiting_for
    assert waiting_for == "the workers to install its packages"
    cluster.submit("small", maps=1, reducers=1)
    cluster.join("late")
    assert cluster.running() == {"a": ["small map 0"]}
    assert [install.job for install in cluster.messages(m.Install, "late")] == ["big"]
    cluster.event("heard", "late", m.Installed("big"))
    assert cluster.running() == {"a": ["small map 0"], "late": ["big map 0"]}


def test_a_failed_task_moves_on_and_at_last_fails_the_job():
    cluster = Transcript("a", "b")
    cluster.submit("j", maps=1, reducers=1, max_attempts=3)
    cluster.fail("a")
    assert cluster.running() == {"b": ["j map 0"]}
    cluster.fail("b", FailureKind.CRASH)
    cluster.fail("a")
    error = cluster.ended["j"].status.error
    assert "It broke." in error
    assert "attempt 1 on b: crash" in error


def test_a_repeated_report_counts_once():
    cluster = Transcript("a")
    cluster.submit("j", maps=2, reducers=1)
    cluster.event("heard", "a", cluster.finish("a"))
    cluster.finish_all()
    assert cluster.counted("j") == [2, 1]


def reducing_with_one_map_lost():
    cluster = Transcript("a", "b")
    cluster.submit("j", maps=2, reducers=2)
    cluster.finish("a")
    cluster.finish("b")
    cluster.finish("a")
    cluster.event("lost", "b", "killed")
    assert cluster.running() == {"a": ["j map 1"]}
    return cluster


def test_only_lost_work_runs_again():
    cluster = reducing_with_one_map_lost()
    cluster.finish("a")
    assert cluster.running() == {"a": ["j reduce 1"]}


def test_a_map_that_comes_out_differently_starts_a_new_epoch():
    cluster = reducing_with_one_map_lost()
    cluster.finish("a", version=99)
    cluster.finish_all()
    assert [(a.epoch, a.index) for a in cluster.tasks_sent()[-2:]] == [(1, 0), (1, 1)]
    assert cluster.counted("j") == [2, 2]


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(0, 3)), min_size=1, max_size=3), st.randoms()
)
def test_every_task_counts_once_in_any_order_of_events(shapes, rng):
    cluster = Transcript("a", "b", slots=2)
    for number, (maps, reducers) in enumerate(shapes):
        cluster.submit(f"j{number}", maps, reducers, max_attempts=100)
    for step in range(30):
        if running := cluster.running():
            worker, action = rng.choice(sorted(running)), rng.randrange(6)
            if action == 0:
                cluster.event("lost", worker, "killed")
                cluster.join(f"w{step}")
            elif action == 1:
                cluster.fail(worker)
            else:
                cluster.finish(worker, version=rng.randrange(2))
    cluster.finish_all()
    for number, (maps, reducers) in enumerate(shapes):
        assert cluster.counted(f"j{number}") == ([maps, reducers] if reducers else [maps])


def test_a_silent_worker_is_lost_within_fifteen_seconds():
    cluster = Transcript("a", "b")
    cluster.submit("j", maps=1, reducers=1)
    cluster.wait(14, silent="a")
    assert cluster.running() == {"b": ["j map 0"]}


def test_a_straggler_gets_one_backup_and_the_loser_is_killed():
    cluster = Transcript("a", "b", "c")
    cluster.submit("j", maps=2, reducers=1)
    cluster.finish("a")
    cluster.wait(2)
    assert cluster.running() == {"b": ["j map 1"]}
    cluster.wait(60)
    assert cluster.running() == {"b": ["j map 1"], "c": ["j map 1"]}
    (loser,) = cluster.attempts("b")
    cluster.finish("c")
    assert ("b", m.Kill(loser)) in cluster.sent


@pytest.mark.parametrize(
    ("sizes", "settings"), [((100, 5000), {}), ((100, 100), {"backup_attempts": False})]
)
def test_no_backup_for_a_large_task_or_against_the_setting(sizes, settings):
    cluster = Transcript("a", "b")
    files = tuple(InputFile("f", "f", size, splittable=False) for size in sizes)
    job = spec("j", 0, 1, **settings)
    maps = replace(job.stages[0], inputs=(InputFiles(0, 2),))
    cluster.event("submit", replace(job, files=files, stages=(maps, job.stages[1])))
    cluster.wait(1)
    cluster.finish("a")
    cluster.wait(100)
    assert cluster.running() == {"b": ["j map 1"]}


def test_backups_still_start_after_an_idle_holder_is_lost():
    cluster = Transcript("a", "b", "c")
    cluster.submit("j", maps=3, reducers=2)
    for worker in "abca":
        cluster.finish(worker)
    assert cluster.running() == {"b": ["j reduce 1"]}
    cluster.event("lost", "c", "killed")
    assert cluster.running() == {"b": ["j reduce 1"]}
    cluster.wait(5)
    assert cluster.running() == {"a": ["j map 2"], "b": ["j reduce 1"]}
    cluster.finish("a")
    cluster.wait(1)
    assert cluster.running() == {"a": ["j reduce 1"], "b": ["j reduce 1"]}


# Connections.


def test_a_worker_that_is_back_in_time_keeps_its_task_and_its_maps():
    cluster = Transcript("a")
    cluster.submit("j", maps=2, reducers=1)
    done, (running,) = cluster.finish("a").attempt, cluster.attempts("a")
    cluster.sent.clear()
    for _ in range(10):
        cluster.event("disconnected", "a")
        cluster.wait(3)
        cluster.join("a", attempts=(running,), outputs=(done,), jobs=("j",))
    assert cluster.sent == []
    cluster.finish_all()
    assert [attempt.stage for attempt in cluster.tasks_sent()] == [1]
    assert cluster.ended["j"].status.state == "succeeded"


def test_a_map_whose_receipt_was_lost_is_kept():
    cluster = Transcript("a")
    cluster.submit("j", maps=2, reducers=1)
    report = cluster.finish("a")
    cluster.event("disconnected", "a")
    cluster.join("a", attempts=(report.attempt,), outputs=(report.attempt,), jobs=("j",))
    cluster.event("heard", "a", report)
    assert cluster.messages(m.Kill) == []
    assert cluster.messages(m.Receipt) == [m.Receipt(report.attempt, keep=True)] * 2
    assert [(a.index, a.serial) for a in cluster.tasks_sent()] == [(0, 0), (1, 0), (1, 1)]


def test_reducers_wait_for_a_holder_that_has_dropped_until_it_is_lost():
    cluster = Transcript("a", "b")
    cluster.submit("j", maps=2, reducers=1)
    cluster.finish("a")
    cluster.event("disconnected", "a")
    cluster.finish("b")
    cluster.wait(4)
    assert cluster.running() == {}
    cluster.wait(2)
    assert cluster.running() == {"b": ["j map 0"]}


def test_a_stall_does_not_mark_a_holder_for_the_rest_of_the_job():
    cluster = Transcript("a", "b")
    cluster.submit("j", maps=100, reducers=50, backup_attempts=False)
    for _ in range(50):
        cluster.finish("a")
        cluster.finish("b")
    cluster.fail_to_fetch("b", holder="a")
    cluster.finish("a")
    for _ in range(50):
        assert cluster.running().keys() == {"b"}
        cluster.finish("b")
    cluster.wait(61)
    assert cluster.running().keys() == {"a", "b"}


def test_a_damaged_bucket_costs_one_map_which_runs_elsewhere():
    cluster = Transcript("a")
    cluster.submit("j", maps=3, reducers=1)
    cluster.finish_all(until_stage=1)
    cluster.join("b")
    cluster.fail_to_fetch("a", "a", 1)
    assert cluster.running() == {"b": ["j map 1"]}
    cluster.finish("b")
    assert cluster.stages_running() == [1]


# Workers that cannot load the job.


def lack_module(cluster, worker):
    cluster.fail(worker, FailureKind.SETUP, "No module named 'nltk'")


def test_a_worker_that_lacks_a_module_is_passed_over():
    cluster = Transcript("a", "b")
    cluster.submit("j", maps=5, reducers=2, max_attempts=1)
    lack_module(cluster, "a")
    cluster.finish_all()
    assert cluster.counted("j") == [5, 2]
    assert len(cluster.tasks_sent()) == 5 + 2 + 1


def test_a_job_that_no_worker_can_load_fails_after_one_try_on_each():
    cluster = Transcript("a", "b", "c")
    cluster.submit("j", maps=100, reducers=1)
    for worker in "abc":
        lack_module(cluster, worker)
    assert len(cluster.tasks_sent()) == 3
    assert cluster.ended["j"].status.state == "failed"
    assert "No module named 'nltk'" in cluster.ended["j"].status.error


def test_a_task_that_alone_needs_a_missing_module_is_tried_elsewhere_next():
    cluster = Transcript("a", "b")
    cluster.submit("j", maps=100, reducers=1)
    lack_module(cluster, "a")
    cluster.finish("b")
    assert cluster.running() == {"b": ["j map 0"]}


def test_the_worker_that_has_the_module_may_be_reconnecting():
    cluster = Transcript("a", "b")
    cluster.submit("j", maps=1, reducers=1)
    cluster.event("disconnected", "b")
    lack_module(cluster, "a")
    assert cluster.running() == {}
    cluster.join("b")
    cluster.finish_all()
    assert cluster.ended["j"].status.state == "succeeded"


# Graphs.


def test_independent_stages_run_side_by_side_and_meet():
    cluster = Transcript("a", "b", slots=2)
    maps = mapping(buckets(1))
    cluster.event("submit", graph("j", 5, maps, maps, reducing([0, 1], OUTPUT)))
    assert cluster.stages_running() == [0, 0, 1, 1]
    cluster.finish_all(until_stage=2)
    places = cluster.messages(m.StageInfo)[-1].locations
    told = sorted((place.stage, index) for place in places for index in place.maps)
    assert told == [(stage, index) for stage in (0, 1) for index in range(5)]


def released_stages(cluster):
    return sorted(
        {attempt.stage for sent in cluster.messages(m.Release) for attempt in sent.attempts}
    )


def test_a_chain_frees_buckets_and_part_files_when_they_are_spent():
    cluster = Transcript("a")
    cluster.event("submit", chain("j", steps=3, width=1, is_fused=False))
    seen = []
    while cluster.running():
        kept = [int(path.removeprefix("j/work/")[0]) for path in cluster.files]
        seen.append((*cluster.stages_running(), released_stages(cluster), kept))
        cluster.finish("a")
    # Parts outlive the maps that read them, which run again if their buckets are lost.
    assert seen == [
        (0, [], []),
        (1, [], []),
        (2, [0], [1]),
        (3, [0], [1]),
        (4, [0, 2], [3]),
        (5, [0, 2], [3]),
    ]


def diamond():
    """Its left side is done."""
    cluster = Transcript("a")
    left, right = (reducing([0], buckets(1), steps=(0, step)) for step in (1, 2))
    join = reducing([1, 2], OUTPUT, steps=(1,))
    cluster.event("submit", graph("j", 1, mapping(buckets(1)), left, right, join))
    cluster.finish_all(until_stage=2)
    return cluster


def test_buckets_stay_until_their_last_reader_is_done():
    cluster = diamond()
    assert released_stages(cluster) == []
    cluster.finish("a")
    assert released_stages(cluster) == [0]


@pytest.mark.parametrize(("version", "run_again"), [(0, [0, 2, 3]), (1, [0, 1, 2, 3])])
def test_what_was_freed_is_made_again_from_its_lineage(version, run_again):
    cluster = diamond()
    cluster.finish("a")
    cluster.sent.clear()
    cluster.fail_to_fetch("a", "a", 0, stage=2)
    cluster.finish("a", version)
    cluster.finish_all()
    assert [attempt.stage for attempt in cluster.tasks_sent()] == run_again
    assert cluster.counted("j") == [1, 1, 1, 1]


def test_an_unsound_combiner_is_dropped_from_its_own_step_alone():
    cluster = Transcript("a")
    cluster.event("submit", chain("j", steps=2, width=1, is_fused=True))
    cluster.finish_all(until_stage=2)
    cluster.sent.clear()
    cluster.fail("a", FailureKind.UNSOUND_COMBINER, "It averages.", step=1)
    cluster.finish_all()
    configs = [info.config for info in cluster.messages(m.StageInfo) if info.stage == 1]
    assert [step.uses_combiner for step in configs[0].steps] == [True, False]
    (warning,) = cluster.ended["j"].status.warnings
    assert warning.startswith("step1 ran without its combiner")
    assert "It averages." in warning


def test_a_complaint_about_a_combiner_that_is_not_in_use_is_an_error():
    cluster = Transcript("a")
    cluster.submit("j", maps=1, reducers=1, max_attempts=1)
    for _ in range(2):
        cluster.fail("a", FailureKind.UNSOUND_COMBINER, step=0)
    assert cluster.ended["j"].status.state == "failed"


# A job's start and its end.


def writing(name, host, path):
    output = Output(f"/store/{name}", client_path=path, is_in_store=True, client_host=host)
    return replace(spec(name, 1, 1), output=output)


def test_two_laptops_may_use_the_same_output_path():
    cluster = Transcript()
    cluster.event("submit", writing("one", "ann", "/home/me/out"))
    cluster.event("submit", writing("two", "bob", "/home/me/out"))
    with pytest.raises(UsageError, match="in use by job two"):
        cluster.event("submit", writing("three", "bob", "/home/me/out/inside"))
    assert list(cluster.scheduler.jobs) == ["one", "two"]


def test_two_laptops_may_not_write_one_shared_folder():
    cluster = Transcript()
    first, second = (Output("/shared/out", client_host=host) for host in ("ann", "bob"))
    cluster.event("submit", replace(spec("one", 1, 1), output=first))
    with pytest.raises(UsageError, match="in use by job one"):
        cluster.event("submit", replace(spec("two", 1, 1), output=second))


def test_too_many_splits_are_refused_at_submit():
    cluster = Transcript("a")
    with pytest.raises(UsageError, match="split_size"):
        cluster.submit("j", maps=10**9, reducers=1)
    assert not cluster.scheduler.jobs
    assert not cluster.scheduler.settle(1).changes


def test_failed_publishing_fails_the_job():
    cluster = Transcript("a")
    cluster.publishing_error = "The disk is full."
    cluster.submit("j", maps=1, reducers=1)
    cluster.finish_all()
    status, outcome, _ = cluster.ended["j"]
    assert (status.state, status.error, outcome) == ("failed", "j failed: The disk is full.", None)


# Draining.


def holding_all_but_one(maps):
    cluster = Transcript("a")
    cluster.submit("j", maps + 1, reducers=1)
    for _ in range(maps):
        cluster.finish("a")
    cluster.join("b")
    return cluster


def adopt_all(cluster, peer):
    for adopt in cluster.messages(m.Adopt, to=peer):
        for attempt in adopt.attempts:
            cluster.event("heard", peer, m.Adopted(attempt, is_held=True))


def test_a_worker_that_leaves_hands_its_maps_over_even_to_a_peer_that_is_reconnecting():
    cluster = holding_all_but_one(3)
    cluster.event("disconnected", "b")
    cluster.event("heard", "a", m.Leaving())
    cluster.finish("a")
    cluster.join("b")
    assert cluster.messages(m.Dismiss) == []
    adopt_all(cluster, "b")
    assert cluster.messages(m.Dismiss, to="a") == [m.Dismiss()]
    cluster.event("disconnected", "a")
    cluster.fail_to_fetch("b", holder="a")
    cluster.finish_all()
    assert [attempt.stage for attempt in cluster.tasks_sent()] == [0, 0, 0, 0, 1, 1]


# Costs, counted in the lines of the engine that run.


def lines_run(action):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        is_ours = "overhand_" in frame.f_code.co_filename  # The garbage collector calls others.
        count += is_ours
        return trace if is_ours else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(earlier)
    return count


def cost_of_draining(maps):
    cluster = holding_all_but_one(maps)
    cost = lines_run(lambda: (cluster.event("heard", "a", m.Leaving()), adopt_all(cluster, "b")))
    assert len(list(cluster.scheduler.jobs["j"].outputs.held_by("b"))) == maps
    return cost


def cost_of_shuffling(tasks):
    cluster = Transcript("a", "b")
    return lines_run(lambda: (cluster.submit("j", tasks, tasks), cluster.finish_all()))


def cost_of_stages(count):
    """Their tasks count nothing. Otherwise each stage adds up the counters of all before it."""
    cluster, result = Transcript("a"), TaskResult(map_output=MapOutput(0))

    def run():
        cluster.event("submit", chain("j", count, 1, is_fused=True))
        for _ in range(count):
            cluster.event("heard", "a", m.Report(cluster.attempts("a")[0], result))

    cost = lines_run(run)
    assert cluster.stages_running() == [count]
    return cost


@pytest.mark.parametrize("cost_of", [cost_of_draining, cost_of_shuffling, cost_of_stages])
def test_four_times_the_tasks_cost_four_times_as_much(cost_of):
    assert cost_of(400) < 4.2 * cost_of(100)


def cost_of_a_task_in_the_middle(steps, is_fused):
    cluster = Transcript("a")
    cluster.event("submit", chain("j", steps, 3, is_fused))
    cluster.finish_all(until_stage=steps // 2)
    cluster.finish("a")
    usual, last = (lines_run(lambda: cluster.finish("a")) for _ in range(2))
    return usual, last


@pytest.mark.parametrize("is_fused", [True, False])
def test_only_the_end_of_a_stage_costs_more_in_a_long_chain(is_fused):
    (usual, last), (usual_in_long, last_in_long) = (
        cost_of_a_task_in_the_middle(steps, is_fused) for steps in (48, 192)
    )
    assert usual_in_long == usual
    assert last_in_long < 4 * last
