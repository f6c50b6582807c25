import { card, duration, el, percent } from "./dom.js";

const PARTS = { functions: "your functions", engine: "the engine", waiting: "waiting" };
const KINDS = { own: "your code", library: "libraries", engine: "the engine", waiting: "waiting" };
const SECONDS_WORTH_DIVIDING = 0.1; // Less than that is only a sample or two.

export const secondsOf = (stage) => stage.functions + stage.engine + stage.waiting;
const share = (part, whole) => `${Math.round((100 * part) / whole)}%`;
const legend = (names) => Object.entries(names).map(([kind, name]) => el("span", {}, el(`i.${kind}`), name));

export function division(stage) {
  const total = stage ? secondsOf(stage) : 0;
  if (total < SECONDS_WORTH_DIVIDING) return "";
  const words = (part) => `${share(stage[part], total)} ${PARTS[part]}`;
  const parts = Object.keys(PARTS);
  const largest = parts.reduce((a, b) => (stage[b] > stage[a] ? b : a));
  return el(
    ".division",
    { title: parts.map(words).join(", ") },
    el(".parts", {}, parts.map((part) => el(`.${part}`, { style: { width: percent(stage[part] / total) } }))),
    words(largest),
  );
}

function flame({ frame, kind, seconds, waiting, inner }, outer, total) {
  const name = [frame.function, frame.place].filter(Boolean).join("  ");
  const time = `${duration(seconds)}, ${share(seconds, total)} of the job; ${share(waiting, seconds)} of that is waiting`;
  return el(
    ".flame",
    { style: { width: percent(seconds / outer) } },
    el(
      `.box.${kind}`,
      { title: [name, frame.source, time].filter(Boolean).join("\n") },
      el(".waiting", { style: { width: percent(waiting / seconds) } }),
      el("code", {}, name),
    ),
    el(".flames", {}, inner.map((box) => flame(box, seconds, total))),
  );
}

export function profile({ status, flames, hot_lines }) {
  const total = status.profile.reduce((sum, stage) => sum + secondsOf(stage), 0);
  const lines = hot_lines.filter((line) => line.seconds >= total / 100).map((line) => [
    el("b.figure", {}, share(line.seconds, total)),
    el("code", { title: line.place }, line.place),
    el("code", { title: line.source }, line.source),
    el("span.quiet", {}, line.waiting > line.seconds / 2 && "waiting"),
  ]);
  return (
    (flames.length > 0 || lines.length > 0) &&
    card(
      "Where the time goes",
      lines.length > 0 && el(".lines", {}, lines),
      el(".scroll", {}, el(".flames", {}, flames.map((box) => flame(box, total, total)))),
      el("p.legend", {}, legend(KINDS), el("span.quiet", {}, "A box is as wide as its time. Under it is what it called.")),
    )
  );
}

export function stuckTasks({ stuck }) {
  const line = (frame) => `${[frame.place, frame.function].filter(Boolean).join(", in ")}${frame.source && `\n    ${frame.source}`}`;
  const tasks = stuck.map(({ attempt, phase, worker, seconds, stack }) => [
    el("p", {}, `${phase} ${attempt.split("-")[2]} on ${worker} has read, written and counted nothing for ${duration(seconds)}. It is at:`),
    el("pre.warning", {}, stack.map(line).join("\n")),
  ]);
  return stuck.length > 0 && card("Stuck, or in a long call", el(".stuck", {}, tasks));
}
