"""The dashboard in a real browser. OVERHAND_SCREENSHOTS=DIR keeps a picture of each scene."""

import os
import random
import re
import shutil
import sqlite3
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

import overhand
from overhand_proto import connection
from released import archives
from support.faults import Trial
from support.jobs import Gate, Gated, WordCount
from support.tools import command, wait_until

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("Chromium is missing: run .ci/prepare")
    with sync_playwright() as playwright:
        quiet = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def visit(browser):
    """Opens a job's page, or the cluster's. No page may log an error or reach another origin."""
    context, problems = browser.new_context(viewport={"width": 1280, "height": 720}), []

    def visit(client, job=None):
        address, page = client.dashboard(), context.new_page()
        origin = address.partition("/?")[0]
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(origin) or problems.append(sent.url))
        page.goto(address)
        if job:
            page.locator(f"a[href='/jobs/{job}']").click()
        return page

    yield visit
    context.close()
    assert problems == []


def picture(page, name, scheme="light"):
    page.emulate_media(color_scheme=scheme)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if folder := os.environ.get("OVERHAND_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", animations="disabled", full_page=True)


def test_a_running_job_is_followed_and_cancelled(visit, client, write, tmp_path):
    job = Gated(gate := Gate(tmp_path / "gate"), first=5)
    handle = client.submit(job, write("t", "a b a\n" * 12), split_size=6, backup_attempts=False)
    page = visit(client, handle.id)
    expect(page.get_by_role("row").nth(1)).to_contain_text("5/12")
    expect(page.locator(".bar.live")).to_have_count(2)
    expect(page.locator(".remark").first).to_contain_text("5 tasks waiting")
    picture(page, "running")
    page.on("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("header .badge")).to_have_text("cancelled")
    assert len(gate.arrivals()) == 2


@dataclass
class Departures(overhand.Job):
    gate: Gate
    reducers, split_size = 16, "100KB"

    def setup(self):
        if self.task.index == 9 and (self.task.phase, self.task.attempt) == ("map", 0):
            self.gate.wait("straggler")
        time.sleep(0.1)  # so that the timeline has something to show

    def map(self, offset, airport):
        if (self.task.index, self.task.attempt) == (4, 0):
            raise ConnectionError("a passing fault")
        self.count("from hubs", airport in ("ATL", "LHR"))
        yield airport, 1

    def reduce(self, airport, flights):
        yield airport, len(flights)


def test_a_skewed_job_with_a_retry_and_a_backup(visit, client, write, tmp_path):
    airports = ["ATL"] * 900 + ["LHR"] * 200 + [f"{number:03}" for number in range(1000)]
    text = "\n".join(random.Random(0).choices(airports, k=500_000))
    handle = client.submit(Departures(Gate(tmp_path / "gate")), write("t", text))
    page = visit(client, handle.id)
    expect(page.locator("header .badge")).to_have_text("succeeded")
    expect(page.locator(".warning")).to_contain_text("BalancedPartitioner")
    expect(page.locator(".keys")).to_contain_text("'ATL' 4")
    expect(page.locator(".columns .hot").first).to_be_visible()
    for kind in ("failed", "retry", "backup", "killed"):
        expect(page.locator(f".bar.{kind}").first).to_be_visible()
    picture(page, "skewed")


def test_a_failed_job_shows_its_record_as_text(visit, client, write):
    attack = "<script>window.struck = 1</script><img src=x onerror='window.struck = 1'>"

    def fails(self, offset, line):
        print("reading", line)
        yield line, int(line)

    handle = client.submit(
        type(attack, (overhand.Job,), {"map": fails})(), write("t", f"1\n{attack}\n")
    )
    page = visit(client, handle.id)
    expect(page.locator("h1")).to_have_text(attack)
    expect(page.locator(".failure")).to_contain_text("yield line, int(line)")
    expect(page.locator(".failure")).to_contain_text(attack)
    picture(page, "failed", "dark")
    page.locator(".bar.failed").first.click()
    expect(page.locator("dialog pre")).to_contain_text(f"reading {attack}")
    assert page.evaluate("window.struck") is None
    assert page.locator("main script, main img, dialog script, dialog img").count() == 0


@dataclass
class Stuck(overhand.Job):
    gate: Gate
    split_size, backup_attempts = 1, False

    def map(self, offset, line):
        if offset:
            re.match("(a+)+b", "a" * 100)  # It holds the GIL for ever.
        self.gate.wait("<img src=x>")


def test_stuck_tasks_show_their_stacks_and_the_profile_outlasts_the_job(
    visit, client, cluster, write, tmp_path
):
    handle = client.submit(Stuck(Gate(tmp_path / "gate")), write("t", "\n\n"))
    try:
        page = visit(client, handle.id)
        expect(page.locator(".stuck")).to_contain_text('self.gate.wait("<img src=x>")')
        matching = Stuck.map.__code__.co_firstlineno + 2
        expect(page.locator(".stuck")).to_contain_text(f"test_dashboard.py:{matching}, in map")
        expect(page.locator(".stuck p").first).to_contain_text(re.compile(r"on worker-\d+ has"))
        picture(page, "stuck")
        status = command("status", handle.id, "--cluster", cluster.connection_file).stdout
        assert re.search(r"hot line +\d+% test_dashboard.py:\d+  self.gate.wait", status)
    finally:
        handle.cancel()
    expect(page.locator("header .badge")).to_have_text("cancelled")
    expect(page.locator(".box.own").first).to_contain_text("Stuck.map")
    expect(page.locator(".lines")).to_contain_text("<img src=x>")
    expect(page.locator(".division")).to_contain_text("waiting")
    expect(page.locator(".bar[title*='peak memory']").first).to_be_visible()
    assert page.locator("main img, .stuck").count() == 0


class Halves(overhand.Job):
    def map(self, word, count):
        yield count / 2, word


def test_a_chain_shows_what_each_stage_runs(visit, client, write, tmp_path):
    chain = overhand.chain(Gated(gate := Gate(tmp_path / "gate"), "reduce"), Halves())
    handle = client.submit(chain, write("t", "a b a\n"), backup_attempts=False)
    expect(visit(client).get_by_role("row").filter(has_text=handle.id)).to_contain_text(
        "reduce 0/1"
    )
    page = visit(client, handle.id)
    expect(page.get_by_role("row").nth(2)).to_contain_text("step 1 reduce, step 2 map")
    expect(page.locator(".bar.reduce.live")).to_have_count(1)
    expect(page.locator(".pair")).to_contain_text("The largest has about")
    gate.open()
    expect(page.get_by_role("row").nth(3)).to_contain_text("step 2 reduce")
    picture(page, "chain")


@pytest.mark.parametrize("version", [1, 2])
def test_an_upgraded_cluster_shows_its_history(visit, daemons, tmp_path, version):
    jobs = archives.unpack(version, tmp_path, state=daemons.folder)
    daemons.master()
    daemons.client.job(jobs["between"]).wait()
    expect(visit(daemons.client, jobs["between"]).locator("button.bar.map").first).to_be_visible()
    expect(visit(daemons.client, jobs["unfinished"]).locator(".failure")).to_contain_text("again")
    page = visit(daemons.client, jobs["succeeded"])
    page.locator("button.bar.map").click()
    expect(page.locator("dialog pre")).to_contain_text("reading c 4")


def test_a_lost_worker_and_a_restarted_master(visit, daemons, tmp_path):
    master, trial = daemons.master(), Trial(tmp_path)
    victim, _ = daemons.worker(), daemons.worker()
    trial.start(daemons.client, "map", held=2)
    overview, page = visit(daemons.client), visit(daemons.client, trial.handle.id)
    victim.kill()
    expect(overview.get_by_role("row").filter(has_text=victim.id)).to_contain_text("lost")
    picture(overview, "cluster")
    expect(page.locator(".gone")).to_contain_text(victim.id)
    trial.finish()
    expect(page.locator("header .badge")).to_have_text("succeeded")
    picture(page, "lost")
    master.kill()
    master.wait()
    daemons.master()
    expect(visit(daemons.client, trial.handle.id).locator("button.bar.lost")).to_have_count(1)


def test_a_hundred_thousand_attempts_make_a_small_page(visit, daemons, write):
    daemons.master()
    daemons.worker()
    result = daemons.client.run(WordCount(), write("t", "a\n"))
    start = daemons.client.jobs()[0].submitted_at
    rows = (
        (
            result.id,
            f"0-0-{n}-0",
            f"w{n % 8}",
            "map",
            at,
            at,
            "crash" if n == 500 else "succeeded",
            0,
            "",
        )
        for n in range(1, 100_000)
        for at in [start + result.seconds * n / 100_000]
    )
    with sqlite3.connect(daemons.folder / "journal.sqlite") as journal:
        journal.executemany("INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", rows)
    journal.close()
    page = visit(daemons.client, result.id)
    expect(page.locator(".bar.failed")).to_have_count(1)
    assert page.locator(".bar").count() < 2000


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


def fetch(address, method="GET", **headers):
    opener = urllib.request.build_opener(_NoRedirects, urllib.request.ProxyHandler({}))
    try:
        return opener.open(urllib.request.Request(address, headers=headers, method=method))
    except urllib.error.HTTPError as answer:
        return answer


def test_nothing_is_served_without_a_pass(cluster, client, write, tmp_path):
    handle = client.submit(Gated(gate := Gate(tmp_path / "gate")), write("t", "a\n"))
    address = command("dashboard", "--cluster", cluster.connection_file).stdout.strip()
    origin, _, ticket = address.partition("/?ticket=")
    job = f"/api/jobs/{handle.id}"
    paths = [
        "/",
        f"/jobs/{handle.id}",
        "/api/cluster",
        job,
        f"{job}/logs/0-0-0-0",
        "/metrics",
        "/static/main.js",
    ]
    cookie = fetch(address).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie
    cookie, token = cookie.partition(";")[0], connection.read(cluster.connection_file).token
    assert origin.startswith("http://127.0.0.1:") and token not in address + cookie
    for path in paths:
        assert fetch(origin + path).status == 401
        assert fetch(f"{origin}{path}?ticket=9{ticket}", Authorization="Bearer x").status == 401
        assert fetch(origin + path, Cookie=f"{cookie.partition('=')[0]}={ticket}").status == 401
        assert fetch(origin + path, Cookie=cookie).status == 200
        assert fetch(origin + path, Authorization=f"Bearer {token}").status == 200
    for headers in ({}, {"Origin": origin}, {"Origin": "http://127.0.0.1:1", "X-Overhand": "1"}):
        assert fetch(f"{origin}{job}/cancel", "POST", Cookie=cookie, **headers).status == 403
    gate.open()
    assert list(handle.wait()) == [("a", 1)]


def test_metrics_and_log_lines(daemons, write):
    daemons.master()
    daemons.worker()
    origin = daemons.client.dashboard().partition("/?")[0]
    token = connection.read(daemons.connection_file).token

    def metrics():
        text = fetch(f"{origin}/metrics", Authorization=f"Bearer {token}").read().decode()
        families = text_string_to_metric_families(text)
        samples = (sample for family in families for sample in family.samples)
        return {(sample.name, *sorted(sample.labels.values())): sample.value for sample in samples}

    at_first = metrics()
    assert at_first["overhand_jobs_ended_total", "failed"] == 0
    assert at_first["overhand_attempts_total", "crash", "reduce"] == 0
    result = daemons.client.run(WordCount(), write("t", "a\n"))
    found = metrics()
    assert found.keys() == at_first.keys()
    assert found["overhand_jobs_ended_total", "succeeded"] == found["overhand_slots",] == 1
    assert found["overhand_attempts_total", "map", "succeeded"] == 1
    wait_until(lambda: f"job={result.id} stage=1 task=0 attempt=0 reduce: succeeded" in daemons.log)
    assert token not in daemons.log


def order_of(number):
    return {"shop": number % 10, "total": number}


def is_large(order):
    return order["total"] > 100


def test_a_diamond_is_drawn_while_it_runs_and_afterwards(visit, client, tmp_path):
    gate, output = Gate(tmp_path / "gate"), tmp_path / "<img src=x>"

    def held(pair):
        gate.wait("join")
        return pair[0] | pair[1]

    orders = client.from_items(range(1000)).map(order_of)
    totals = orders.group_by("shop").aggregate(takings=overhand.agg.sum("total"))
    joined = orders.filter(is_large).join(totals, "shop").map(held).sort("total")
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(joined.with_settings(backup_attempts=False).write, output)
        try:
            wait_until(gate.arrivals)
            page = visit(client, client.jobs()[-1].id)
            expect(page.locator(".step.succeeded")).to_have_count(3)
            expect(page.locator(".step.running", has_text="held")).to_have_count(1)
            picture(page, "diamond-running")
        finally:
            gate.open()
    expect(page.locator(".step.succeeded")).to_have_count(8)
    page = visit(client, writing.result().id)
    expect(page.locator(".step").nth(2)).to_have_text("filter(is_large)")
    expect(page.locator(".graph text")).to_have_text(["1,000"] * 3 + ["899", "10"] + ["899"] * 3)
    expect(page.locator("img")).to_have_count(0)
    picture(page, "diamond", "dark")


def test_a_graph_of_two_hundred_steps_scrolls_and_no_boxes_overlap(visit, client):
    numbers = first = client.from_items([1]).map(abs)
    for round_number in range(200):
        numbers = numbers.map(abs) if round_number % 50 else numbers.union(first).map(abs)
    assert numbers.count() == 5
    page = visit(client, client.jobs()[-1].id)
    expect(page.locator(".step", has_text="map(abs)")).to_have_count(201)
    corners = page.locator(".step").evaluate_all("all => all.map(step => step.style.cssText)")
    assert len(set(corners)) == len(corners)
    assert page.locator("section:has(.graph)").bounding_box()["height"] < 600
    picture(page, "long")
