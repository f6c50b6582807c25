import { bytes, card, counted, duration, el, number, percent } from "./dom.js";

const LEGEND = {
  map: "map", reduce: "reduce", sample: "sample", conform: "conform", retry: "run again",
  live: "running", backup: "backup", failed: "failed", killed: "stopped", lost: "worker lost",
};
const MOST_LANES = 16;

export function kindOf({ attempt, phase, ending, is_backup }) {
  if (ending === "lost worker") return "lost";
  if (ending === "cancelled") return "killed";
  if (!["succeeded", "running"].includes(ending)) return "failed";
  if (is_backup) return "backup";
  return attempt && !attempt.endsWith("-0") ? "retry" : phase;
}

export function describe(bar) {
  const memory = bar.peak_memory ? `, peak memory ${bytes(bar.peak_memory)}` : "";
  if (bar.count) return `${counted(bar.count, `${bar.phase} task`)}${memory}`;
  if (!bar.attempt) return `${bar.worker} was lost`;
  const [, , task, serial] = bar.attempt.split("-");
  const what = `${bar.phase} ${task}, ${bar.is_backup ? "backup " : ""}attempt ${serial}`;
  return `${what} on ${bar.worker}: ${bar.ending}, ${duration(bar.ended - bar.started)}${memory}`;
}

const byName = ([a], [b]) => a.localeCompare(b, "en", { numeric: true });

// A worker needs as many lanes as it had attempts at once.
function lanesOf(bars) {
  const lanes = [];
  for (const bar of bars.toSorted((a, b) => a.started - b.started)) {
    const free = bar.attempt ? lanes.find((lane) => lane.until <= bar.started + 0.002) : lanes[0];
    const lane = free ?? lanes[MOST_LANES - 1] ?? (lanes[lanes.length] = { until: 0, bars: [] });
    lane.bars.push(bar);
    if (bar.attempt) lane.until = bar.ended;
  }
  return lanes.map((lane) => lane.bars);
}

export function timeline({ status, attempts, workers_left_out }) {
  const span = Math.max(status.seconds, 0.001);
  const draw = (bar) =>
    el(`${bar.attempt ? "button" : ""}.bar.${kindOf(bar)}.${bar.ending === "running" ? "live" : ""}.${bar.attempt || bar.count ? "" : "mark"}`, {
      title: describe(bar),
      "data-attempt": bar.attempt,
      style: {
        left: percent((bar.started - status.submitted_at) / span),
        width: percent((bar.ended - bar.started) / span),
      },
    });
  const rows = [...Map.groupBy(attempts, (bar) => bar.worker)].sort(byName).map(([worker, bars]) => {
    const isLost = bars.some((bar) => kindOf(bar) === "lost");
    return [
      el(isLost ? "code.gone" : "code", { title: worker }, worker, isLost && " (lost)"),
      el(".lanes", {}, lanesOf(bars).map((lane) => el(".lane", {}, lane.map(draw)))),
    ];
  });
  const kinds = new Set(attempts.map(kindOf));
  if (attempts.some((bar) => bar.ending === "running")) kinds.add("live");
  const legend = Object.entries(LEGEND).filter(([kind]) => kinds.has(kind));
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((at) => el("span", {}, at ? duration(at * span) : "0"));
  return card(
    "Attempts by worker",
    rows.length
      ? el(".scroll", {}, el(".timeline", {}, rows, el("span"), el(".axis", {}, ticks)))
      : el("p.quiet", {}, "There are none to show."),
    el(
      "p.legend",
      {},
      legend.map(([kind, name]) => el("span", {}, el(`i.${kind}`), name)),
      rows.length > 0 && el("span.quiet", {}, "Click an attempt for its log."),
      workers_left_out > 0 && el("span.quiet", {}, `${number(workers_left_out)} more workers are not drawn.`),
    ),
  );
}

export const skewOf = ({ bars, count, total }) =>
  total ? (Math.max(...bars.map((bar) => bar.records)) * count) / total : 1;

export function reducerChart(reducers, showsName) {
  const { name, bars, count, total, hot_keys = [], is_estimate } = reducers;
  const largest = Math.max(...bars.map((bar) => bar.records), 1);
  const hot = hot_keys.filter((key) => key.records >= total / 100);
  const mean = total / count;
  const about = is_estimate ? "about " : "";
  const columns = bars.map(({ reducer, records }) =>
    el(records > 2 * mean ? ".hot" : ".reduce", {
      title: `reducer ${reducer}: ${about}${counted(records, "record")}`,
      style: { height: percent(records / largest) },
    }),
  );
  return card(
    showsName ? `Reducer sizes in ${name}` : "Reducer sizes",
    el(".columns", {}, columns, el(".mean", { style: { bottom: percent(mean / largest) } })),
    el(
      "p.quiet",
      {},
      `${counted(count, "reducer")}. The largest has ${about}${counted(largest, "record")}, `,
      `${skewOf(reducers).toFixed(1)} times the mean (dashed).`,
    ),
    hot.length > 0 &&
      el(
        "p.keys",
        {},
        "Hottest keys: ",
        hot.map(({ text, records }) =>
          el("span", {}, el("code", { title: text }, text), ` ${((100 * records) / total).toFixed(1)}%`),
        ),
      ),
  );
}
