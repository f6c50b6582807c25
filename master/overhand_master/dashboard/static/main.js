import { clusterPage } from "./cluster.js";
import { el, patch } from "./dom.js";
import { jobPage } from "./job.js";

const job = location.pathname.match(/^\/jobs\/([^/]+)/)?.[1];
const address = job ? `/api/jobs/${job}` : "/api/cluster";
const [notice, dialog] = ["#notice", "dialog"].map((name) => document.querySelector(name));
let openAttempt;

async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The master does not answer. Trying again…");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

async function showLog() {
  const text = await (await ask(`${address}/logs/${openAttempt}`)).text();
  patch(dialog.querySelector("pre"), el("pre", {}, text || "This attempt has printed nothing."));
}

async function refresh() {
  let isOver = false;
  try {
    const data = await (await ask(address)).json();
    patch(document.querySelector("main"), el("main", {}, job ? jobPage(data) : clusterPage(data)));
    if (job) document.title = `${data.status.name}: ${data.status.state}`;
    if (dialog.open) await showLog();
    notice.textContent = "";
    isOver = job && !["pending", "running"].includes(data.status.state);
  } catch (error) {
    notice.textContent = error.message;
  }
  if (!isOver) setTimeout(refresh, document.hidden ? 5000 : 1000);
}

document.addEventListener("click", async ({ target }) => {
  try {
    const attempt = target.closest("[data-attempt]");
    if (attempt) {
      openAttempt = attempt.dataset.attempt;
      dialog.querySelector("h2").textContent = attempt.title;
      await showLog();
      dialog.showModal();
    } else if (target.id === "cancel" && confirm("Cancel this job?")) {
      await ask(`${address}/cancel`, { method: "POST", headers: { "X-Overhand": "1" } });
    }
  } catch (error) {
    notice.textContent = error.message;
  }
});

refresh();
