// What runs, and who waits for what.

import { ROOT } from "./address.js";
import { get, poll } from "./api.js";
import { badge, byId, empty, fill, h, table } from "./dom.js";
import { count } from "./format.js";

const COLUMNS = [
  { title: "Place", kind: "narrow", cell: (entry) => entry.position },
  { title: "Experiment", kind: "wide", cell: (entry) => h("a", { href: `${ROOT}/experiments/${entry.id}` }, entry.name) },
  { title: "Status", cell: (entry) => badge(entry.status) },
  { title: "Why", kind: "wide muted", cell: (entry) => entry.status_reason },
  { title: "Priority", kind: "number", cell: (entry) => entry.priority },
  { title: "Takes", cell: (entry) => entry.resources },
  { title: "Sweep", cell: ({ sweep_id }) => sweep_id && h("a.mono", { href: `${ROOT}/sweeps/${sweep_id}` }, sweep_id) },
];

poll(async () => {
  const { cluster, waiting, items } = await get("/queue");
  const running = items.filter((entry) => entry.status === "running").length;
  const unlisted = waiting + running - items.length;
  fill(byId("cluster"), `${count(running)} running, ${count(waiting)} waiting. The cluster has ${cluster}.`);
  fill(byId("entries"), items.length
    ? h("div.card", table(COLUMNS, items), unlisted > 0 && h("footer", `${count(unlisted)} more wait behind these.`))
    : empty("Nothing runs or waits", "What you submit now starts at once.", h("a.button", { href: `${ROOT}/submit` }, "Submit a spec")));
}, 1000);
