// The history of experiments or of sweeps. The address holds the filter, the order and the page.

import { PATH, ROOT } from "./address.js";
import { API, get, poll } from "./api.js";
import { badge, byId, empty, fill, h, refusal, table } from "./dom.js";
import { NOTHING, count, inline, moment, plain, plural, took } from "./format.js";
import { OBJECTIVE, nameOf, onSplit } from "./metrics.js";

const noun = PATH === "/sweeps" ? "sweep" : "experiment";
const form = byId("query");
const ticked = new Set(history.state?.ticked); // in order: the first is the baseline
const query = () => new URLSearchParams(location.search);

function address(changes) {
  const next = { ...Object.fromEntries(query()), page_token: "", ...changes };
  const search = new URLSearchParams(Object.entries(next).filter(([, value]) => value));
  return location.pathname + (search.size ? `?${search}` : "");
}

function go(changes) {
  history.pushState({ ticked: [...ticked], after: "page_token" in changes }, "", address(changes));
  arrive();
}

function link(selector, changes, text) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  }
  return h(selector, { href: address(changes), onclick }, text);
}

/** A column whose title orders by `field`, and then reverses that order. */
function column(title, field, cell, kind) {
  const order = query().get("order_by") ?? "created_at desc";
  const sort = { [field]: "ascending", [`${field} asc`]: "ascending", [`${field} desc`]: "descending" }[order];
  const order_by = `${field} ${sort === "ascending" ? "desc" : "asc"}`;
  return { title: link("a", { order_by }, title), cell, kind, sort };
}

function tick({ id, name }) {
  function onchange({ target }) {
    ticked[target.checked ? "add" : "delete"](id);
    history.replaceState({ ...history.state, ticked: [...ticked] }, "");
    showTicked();
  }
  return h("label", h("input", { type: "checkbox", value: id, "aria-label": `Compare ${name}`, onchange }));
}

function showTicked() {
  if (noun === "sweep") return;
  for (const box of document.querySelectorAll("td [type=checkbox]")) box.checked = ticked.has(box.value);
  byId("compare").disabled = ticked.size < 2;
  byId("compare").textContent = ticked.size ? `Compare ${ticked.size}` : "Compare";
}

function status(work) {
  const share = work.status === "running" && work.total_steps && Math.floor((100 * work.step) / work.total_steps);
  return h("span", { title: work.status_reason }, badge(work.status), share > 0 && h("span.muted", ` ${share}%`));
}

const metricColumn = (split, field) =>
  column(`${split} ${nameOf(field)}`, `summary.${field}`, ({ summary }) => plain(summary?.[field], field), "number");

const varied = ({ space, configurations }) => Object.keys(Object.assign({}, space, ...(configurations ?? [])));

const SPECIFIC_COLUMNS = {
  experiment: () => [
    column("Data", "spec.dataset.name", ({ spec }) => spec.dataset.name),
    column("Model", "spec.model.name", ({ spec }) => spec.model.name),
    column("Method", "spec.dropout.method", ({ spec }) => spec.dropout.method),
    column("Samples", "spec.dropout.samples", ({ spec }) => spec.dropout.samples, "number"),
    metricColumn("Val.", OBJECTIVE),
    metricColumn("Test", onSplit("test", OBJECTIVE)),
  ],
  sweep: () => [
    { title: "Varies", kind: "wide mono", cell: ({ spec }) => varied(spec).map(inline).join(", ") },
    column("Search", "spec.search", ({ spec }) => spec.search),
    { title: "Configurations", kind: "number", cell: (sweep) => `${count(sweep.configurations_ended)} of ${count(sweep.configurations)}` },
    { title: "Seeds", kind: "number", cell: ({ spec }) => (Array.isArray(spec.seeds) ? spec.seeds.length : spec.seeds) },
    column("Outcome", "verdict.outcome", ({ verdict }) => verdict?.outcome.replace("_", " ") ?? NOTHING),
    column("Use", "verdict.recommended.label", ({ verdict }) => verdict?.recommended?.label ?? NOTHING, "wide"),
  ],
};

const columns = () => [
  ...(noun === "experiment" ? [{ title: "", kind: "narrow", cell: tick }] : []),
  column("Name", "name", ({ id, name, spec }) =>
    [h("a", { href: `${ROOT}/${noun}s/${id}` }, name), spec.tags.map((tag) => h("span.tag", tag))], "wide"),
  column("Status", "status", status),
  ...SPECIFIC_COLUMNS[noun](),
  { title: "Took", kind: "number muted", cell: (work) => took(work) || NOTHING },
  column("Owner", "owner", (work) => work.owner, "muted"),
  column("Submitted", "created_at", (work) => moment(work.created_at), "muted"),
];

function listing({ items, next_page_token }) {
  if (!items.length && query().size) {
    return empty(`No ${noun} matches`, "Loosen the filter, or clear it.", link("a.button", { filter: "", order_by: "" }, "Clear the filter"));
  }
  if (!items.length) {
    const example = `examples/digits${noun === "sweep" ? "-sweep" : ""}.yaml`;
    const text = ["Submit one here, or with ", h("code", `dropworks run ${example}`), "."];
    return empty(`No ${noun}s yet`, text, h("a.button", { href: `${ROOT}/submit?example=${noun}` }, "Try an example"));
  }
  const paging = h("span.actions",
    query().has("page_token") && link("a.button", {}, "First page"),
    history.state?.after && h("button", { onclick: () => history.back() }, "Previous"),
    next_page_token && link("a.button", { page_token: next_page_token }, "Next"));
  const size = plural(items.length, noun) + (paging.children.length ? " on this page" : "");
  return h("div.card", table(columns(), items), h("footer.heading", h("span", size), paging));
}

/** Returns the refusal, if the query met one. */
async function refresh() {
  const asked = location.search;
  const answer = await get(`/${noun}s${asked}`).catch((error) => error);
  if (asked !== location.search) return null;
  const refused = answer instanceof Error ? answer : null;
  fill(byId("results"), refused ? refusal(refused) : listing(answer));
  showTicked();
  return refused;
}

async function arrive() {
  const wanted = ["filter", "order_by"].map((name) => [name, (form[name].value = query().get(name) ?? "")]);
  for (const anchor of document.querySelectorAll("[data-export]")) {
    const search = new URLSearchParams([...wanted.filter(([, value]) => value), ["format", anchor.dataset.export]]);
    anchor.href = `${API}/${noun}s/export?${search}`;
  }
  const [problem] = (await refresh())?.errors ?? [];
  const input = problem && form[problem.field];
  if (input) {
    const place = Number(/character (\d+)/.exec(problem.message)?.[1] ?? input.value.length + 1) - 1;
    input.focus();
    input.setSelectionRange(place, place);
  }
}

form.onsubmit = (event) => {
  event.preventDefault();
  go(Object.fromEntries(new FormData(form)));
};
byId("compare")?.addEventListener("click", () =>
  location.assign(`${ROOT}/compare?${new URLSearchParams([...ticked].map((id) => ["experiment", id]))}`));
addEventListener("popstate", arrive);
await arrive();
setTimeout(() => poll(refresh), 2000);
