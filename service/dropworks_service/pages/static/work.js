// What the pages of experiments and sweeps share: the heading, the actions, the log and the spec.

import { PATH, ROOT } from "./address.js";
import { Refusal, follow, isActive, post, request } from "./api.js";
import { badge, byId, confirm, empty, fill, h, toast } from "./dom.js";
import { moment, took, yaml } from "./format.js";

export const path = PATH;
const isSweep = path.startsWith("/sweeps");
const [noun, list] = isSweep ? ["sweep", `${ROOT}/sweeps`] : ["experiment", `${ROOT}/`];
const MAX_LOG_LINES = 5000;
const REDRAW_MS = 120;

function actions(work, extra) {
  const button = (label, onclick, kind = "") => h(`button${kind}`, { onclick }, label);
  const send = (verb) => () => post(`${path}/${verb}`).catch((error) => toast(error.message));
  const cancel = () =>
    confirm(`Cancel this ${noun}?`, h("p", "It ends for good. To go on later, pause it instead."), "Cancel it", () => post(`${path}/cancel`));
  const remove = () =>
    confirm(`Delete this ${noun}?`, h("p", `Its ${isSweep ? "experiments" : "metrics"}, log and files go too. This can't be undone.`), "Delete it", async () => {
      await request(path, { method: "DELETE" });
      location.assign(list);
    });
  return h("div.actions",
    work.links.dashboard && h("a.button", { href: work.links.dashboard, target: "_blank" }, "Ray dashboard"),
    h("a.button", { href: `${ROOT}/submit?${noun}=${work.id}` }, "Edit a copy"),
    extra,
    isActive(work) && button("Pause", send("pause")),
    work.status === "paused" && button("Resume", send("resume"), ".primary"),
    work.finished_at ? !work.sweep_id && button("Delete", remove, ".danger") : button("Cancel", cancel, ".danger"),
  );
}

function heading(work, epochs, page) {
  const facts = [
    badge(work.status),
    h("code", work.id),
    h("span", `by ${work.owner}`),
    moment(work.created_at),
    took(work) && h("span", `took ${took(work)}`),
    page.facts(work),
    work.spec.tags.map((tag) => h("span.tag", tag)),
  ];
  const reason = work.status_reason?.replace(/^\w+(?= )/, (word) => word[0].toUpperCase() + word.slice(1));
  return [
    h("div.heading", h("div", h("h1", work.name), h("p.facts", facts)), actions(work, page.actions?.(work, epochs))),
    reason && h(`div.notice.${work.status}`, { role: "status" }, h("p", reason)),
  ];
}

function showLog(lines) {
  const log = byId("log");
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  const cut = lines.length > MAX_LOG_LINES ? ["… `dropworks logs` prints the earlier lines"] : [];
  fill(log, [...cut, ...lines.slice(-MAX_LOG_LINES)].join("\n"));
  if (atEnd) log.scrollTop = log.scrollHeight;
}

/** Keep the page up to date. `page` has `show`, `facts` and maybe `actions`, of `(work, epochs)`. */
export async function present(page) {
  let work, epochs, lines, timer;
  let replaying = true;
  const soon = () => (timer ??= setTimeout(redraw, replaying ? 0 : REDRAW_MS));
  function redraw() {
    timer = null;
    if (replaying) return;
    document.title = `${work.name} · Dropworks`;
    byId("details").hidden = false;
    fill(byId("heading"), heading(work, epochs, page));
    fill(byId("spec"), yaml(work.spec));
    showLog(lines);
    page.show(work, epochs);
  }
  try {
    await follow(path, {
      reset: () => ([epochs, lines, replaying] = [[], [], true]),
      epoch: (metrics) => epochs.splice(metrics.epoch - 1, Infinity, metrics),
      log: (line) => {
        lines.push(line.text); // each epoch has one, so this redraws the curves too
        soon();
      },
      // A stream's first state follows all that has happened so far.
      state: (state) => {
        soon();
        [work, replaying] = [state, false];
      },
    });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    clearTimeout(timer);
    const text = `${error.message} It may have been deleted.`;
    byId("main").replaceChildren(empty("Not found", text, h("a.button", { href: list }, `Go to the ${noun}s`)));
  }
}
