import { describe, kindOf, reducerChart, skewOf, timeline } from "./charts.js";
import { badge, bytes, card, counted, duration, el, meter, number, table } from "./dom.js";
import { graph } from "./graph.js";
import { division, profile, secondsOf, stuckTasks } from "./profile.js";

const ENGINES_COUNTER = /^(map|combine|reduce)_(input|output)_(records|groups)$|^(shuffle_bytes|spilled_records|skipped_records)$/;
const MOST_COUNTERS = 200;
const MOST_TROUBLES = 6;
const SECONDS_WORTH_A_REMARK = 2;

const isLive = (status) => ["pending", "running"].includes(status.state);

function stages(status) {
  const isChain = status.stages.some((stage) => stage.step > 0 || stage.later_steps.length);
  const name = ({ step, phase, later_steps }) =>
    [`step ${step + 1} ${phase}`, ...later_steps.map((later) => `step ${later + 1} map`)].join(", ");
  const left = (stage) => {
    if (stage.done === stage.tasks || !isLive(status)) return "";
    return stage.fraction > 0.01 ? `about ${duration(stage.seconds / stage.fraction - stage.seconds)}` : "…";
  };
  const rows = status.stages.map((stage, at) => [
    stage.title ? el("code", {}, stage.title) : isChain ? name(stage) : stage.phase,
    meter(stage.fraction, stage.phase),
    `${number(stage.done)}/${number(stage.tasks)}`,
    stage.failures,
    duration(stage.seconds),
    division(status.profile[at]),
    status.profile[at]?.peak_memory ? bytes(status.profile[at].peak_memory) : "",
    ...(isLive(status) ? [stage.running, left(stage)] : []),
  ]);
  const whileLive = isLive(status) ? [">Running", ">Time left"] : [];
  return table(["Stage", "Progress", ">Done", ">Failures", ">Time", "Spent on", ">Peak memory", ...whileLive], rows);
}

// The likeliest answers to "why is it slow?".
function remarks({ status, slots, attempts, reducers, hot_lines }) {
  const total = status.profile.reduce((sum, stage) => sum + secondsOf(stage), 0);
  const awaited = total > SECONDS_WORTH_A_REMARK && hot_lines.find((line) => line.waiting > total / 2);
  const count = (kind) => attempts.filter((bar) => bar.attempt && kindOf(bar) === kind).length;
  const lost = new Set(attempts.filter((bar) => kindOf(bar) === "lost").map((bar) => bar.worker));
  const waiting = status.stages.reduce((sum, stage) => sum + Math.max(stage.tasks - stage.done - stage.running, 0), 0);
  const skew = Math.max(...reducers.slice(-1).map(skewOf));
  return [
    status.waiting_for && `Waiting for ${status.waiting_for}.`,
    isLive(status) && slots > 0 && waiting > 0 &&
      `${counted(waiting, "task")} waiting, with ${counted(slots, "slot")} in the cluster: more workers would help.`,
    awaited && `Most of the time is spent waiting, at ${awaited.place}. If that calls a service, more calls at once would help: see concurrency.`,
    ...status.profile.map(({ name, kept_whole }) => kept_whole && `Slots stood idle. The tasks of ${name} stay whole: ${kept_whole}.`),
    isLive(status) && skew > 2 && `One reducer has ${skew.toFixed(1)} times the mean, and will finish last.`,
    lost.size > 0 && `${counted(lost.size, "worker")} lost. Only the work that went with ${lost.size > 1 ? "them" : "it"} runs again.`,
    count("backup") > 0 && `${counted(count("backup"), "slow attempt")} got a backup.`,
    status.counters.spilled_records > 0 && "Records spilled to disk: more --memory would help.",
  ].filter(Boolean);
}

function troubles(attempts) {
  const failed = attempts.filter((bar) => bar.attempt && kindOf(bar) === "failed");
  const links = failed.slice(-MOST_TROUBLES).map((bar) =>
    el("button.link", { "data-attempt": bar.attempt, title: describe(bar) }, describe(bar)),
  );
  return failed.length > 0 && card("Failed attempts", links);
}

function counters({ counters, stages, flow }) {
  const count = (name) => counters[name] ?? 0;
  const saved = count("combine_input_records") - count("combine_output_records");
  const share = ((100 * saved) / count("map_output_records")).toFixed(1);
  const inAndOut = (taken, noun, given) => `${counted(count(taken), noun)} in, ${number(count(given))} out`;
  const own = Object.entries(counters).filter(([name]) => !ENGINES_COUNTER.test(name)).sort();
  const rows = [
    flow.length ? ["Read", counted(count("map_input_records"), "record")] : ["Map", inAndOut("map_input_records", "record", "map_output_records")],
    count("combine_input_records") && ["Combiner", `saved ${counted(saved, "record")}${flow.length ? "" : ` (${share}%)`}`],
    count("shuffle_bytes") && ["Shuffle", bytes(count("shuffle_bytes"))],
    !flow.length && stages.some((stage) => stage.phase === "reduce") &&
      ["Reduce", inAndOut("reduce_input_groups", "key", "reduce_output_records")],
    count("skipped_records") && ["Skipped", counted(count("skipped_records"), "record")],
    ...own.slice(0, MOST_COUNTERS).map(([name, amount]) => [el("code", {}, name), number(amount)]),
  ].filter(Boolean);
  const list = rows.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]);
  return card("Counters", el("dl.scroll", {}, list));
}

export function jobPage(data) {
  const { status, reducers, output } = data;
  return [
    el(
      "header",
      {},
      el("h1", {}, status.name),
      badge(status.state),
      el("span.quiet", {}, el("code", {}, status.id), ` · ${duration(status.seconds)}`, output && ` · ${output}`),
      isLive(status) && el("button", { id: "cancel" }, "Cancel"),
    ),
    el(
      ".messages",
      {},
      status.error && el("pre.failure", {}, status.error),
      status.warnings.map((warning) => el("p.warning", {}, warning)),
    ),
    status.flow.length > 0 && graph(status),
    el("section", {}, el(".scroll.tall", {}, stages(status)), remarks(data).map((remark) => el("p.remark", {}, remark))),
    stuckTasks(data),
    profile(data),
    timeline(data),
    el(
      ".pair",
      {},
      reducers.filter((step) => step.count > 1 || !status.flow.length).map((step) => reducerChart(step, reducers.length > 1)),
      counters(status),
      troubles(data.attempts),
    ),
  ];
}
