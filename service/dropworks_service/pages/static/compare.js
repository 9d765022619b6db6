// Any experiments, compared. The address lists them, with the baseline's first.

import { ROOT } from "./address.js";
import { Refusal, get, poll } from "./api.js";
import { showComparison } from "./comparison.js";
import { byId, empty, fill, h } from "./dom.js";

const query = new URLSearchParams(location.search);
const ids = query.getAll("experiment");

function nothing(text) {
  byId("main").replaceChildren(empty("Nothing to compare", text, h("a.button", { href: `${ROOT}/` }, "Go to the experiments")));
}

async function refresh() {
  const comparison = await get(`/comparison?${query}&curves=true`);
  showComparison(comparison);
  const option = (row) => h("option", { value: row.experiment_ids[0], selected: row.is_baseline }, row.label);
  fill(byId("baseline"), comparison.items.map(option));
  return comparison.verdict.outcome === "pending";
}

byId("baseline").onchange = ({ target }) => {
  query.delete("experiment");
  for (const id of new Set([target.value, ...ids])) query.append("experiment", id);
  location.search = query;
};

if (!ids.length) nothing("Tick two or more experiments in the history, then press Compare.");
else {
  await poll(refresh).catch((error) => {
    if (!(error instanceof Refusal)) throw error;
    nothing(error.message);
  });
}
