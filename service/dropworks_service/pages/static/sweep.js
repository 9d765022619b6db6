// One sweep: its progress, and its comparison as it takes shape.

import { ROOT } from "./address.js";
import { API, get, isActive, poll } from "./api.js";
import { showComparison } from "./comparison.js";
import { byId, fill, h } from "./dom.js";
import { count, plural } from "./format.js";
import { path, present } from "./work.js";

let sweep, compared;

const ended = ({ experiments }) =>
  ["succeeded", "failed", "cancelled", "pruned"].reduce((sum, status) => sum + (experiments[status] ?? 0), 0);

async function compare() {
  const state = JSON.stringify(sweep);
  if (state === compared && !isActive(sweep)) return true;
  const { finished_at } = sweep;
  showComparison(await get(`${path}/comparison?curves=true`));
  compared = state;
  return !finished_at;
}

present({
  facts: (work) => {
    const filter = new URLSearchParams({ filter: `sweep_id = '${work.id}'` });
    const done = work.finished_at ? plural(ended(work), "run") : `${count(ended(work))} of ${plural(work.total_experiments, "run")} ended`;
    return [
      h("span", `${work.spec.search} of ${plural(work.configurations, "configuration")}`),
      h("a", { href: `${ROOT}/?${filter}` }, done),
      !work.finished_at && h("span", `now: ${work.phase.name} ${work.phase.number ?? ""}`),
      work.reused > 0 && h("span", `${count(work.reused)} reused`),
    ];
  },
  actions: (work) => [
    work.experiments.succeeded > 0 && h("a.button", { href: `${API}${path}/report`, download: true }, "Download report"),
    work.verdict?.recommended && h("a.button", { href: `${API}${path}/model`, download: true }, "Download model"),
  ],
  show(work) {
    const first = !sweep;
    sweep = work;
    fill(byId("progress"), !work.finished_at && h("progress", { value: ended(work), max: work.total_experiments, "aria-label": "Runs" }));
    if (first) poll(compare, 1500).catch(() => location.reload()); // it was deleted
  },
});
