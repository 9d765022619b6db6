// One experiment: its figures and its live curves.

import { ROOT } from "./address.js";
import { API, isActive, newKey, post } from "./api.js";
import { byId, confirm, empty, figures, fill, h, pairs, table } from "./dom.js";
import { count, duration, plain, plural } from "./format.js";
import { METRICS, OBJECTIVE, SCHEDULED, metricOf, nameOf, onSplit, titleOf } from "./metrics.js";
import { COLOURS, axis, epochAxis, literal, metricAxis, show } from "./plots.js";
import { path, present } from "./work.js";

const FIXED_FIELDS = ["epoch", "step", "lr", "seconds", "images_per_second"];

function fork(work) {
  const key = newKey();
  const changes = h("textarea.mono", { rows: 4, "aria-label": "Changes", spellcheck: "false" }, `training: {epochs: ${2 * work.spec.training.epochs}}`);
  const body = [h("p", "A new experiment starts from this one's checkpoint, with these changes."), changes];
  confirm("Fork this experiment", body, "Fork it", async () => {
    location.assign(`${ROOT}/experiments/${(await post(`${path}/fork`, changes.value, key)).id}`);
  });
}

function headline(work, epochs) {
  const { summary } = work;
  const shown = summary ?? epochs.at(-1);
  const total = work.spec.training.epochs;
  const seconds = epochs.reduce((sum, each) => sum + each.seconds, 0);
  const left = work.status === "running" && `about ${duration((seconds / epochs.length) * (total - epochs.length))} to go`;
  const metric = (field, note) => shown[field] != null && [titleOf(field), plain(shown[field], field), note];
  return figures([
    summary && metric(onSplit("test", OBJECTIVE), `of ${count(summary.test_examples)}`),
    metric(OBJECTIVE),
    ...METRICS.toReversed().map(({ name }) => metric(`train_${name}`)),
    [shown.epoch < epochs.length ? "Kept epoch" : "Epoch", count(shown.epoch), `of ${count(total)}`],
    ["Images a second", count(shown.images_per_second)],
    ["Training time", duration(seconds), left],
  ]);
}

function curves(epochs) {
  const x = epochs.map((each) => each.epoch);
  const has = (field) => epochs.some((each) => each[field] != null);
  const mode = x.length <= 30 ? "lines+markers" : "lines";
  const line = ([field, name, color]) =>
    ({ x, y: epochs.map((each) => each[field]), name, mode, line: { color, width: 2 }, marker: { size: 5 } });
  const figure = (name, title, yaxis, lines) => ({
    name,
    title,
    data: lines.filter(([field]) => has(field)).map(line),
    layout: { xaxis: epochAxis(x.length), yaxis: { rangemode: "tozero", ...yaxis }, hovermode: "x unified", showlegend: true },
  });
  function ofMetric({ name }) {
    const title = nameOf(`val_${name}`).replace(/^./, (letter) => letter.toUpperCase());
    const splits = [[`train_${name}`, "training", COLOURS[0]], [`val_${name}`, "validation", COLOURS[1]]];
    return figure(name, title, metricAxis(title, `val_${name}`), splits);
  }
  const ofSchedule = (name) =>
    figure(name, SCHEDULED[name] ?? name, axis(literal(name), { hoverformat: ".4~g" }), [[name, "the epoch's mean", COLOURS[2]]]);
  const scheduled = Object.keys(epochs.at(-1) ?? {}).filter((name) => !metricOf(name) && !FIXED_FIELDS.includes(name));
  return [
    ...METRICS.map(ofMetric),
    ...scheduled.map(ofSchedule),
  ].filter(({ data }) => data.length);
}

function noCurves(work) {
  if (work.status === "running") return empty("Training has begun", "The curves appear when the first epoch ends.");
  if (!work.finished_at) return empty("Waiting to train", "The curves appear here as soon as it runs.");
  return empty("No curves", "It ended before its first epoch did.");
}

function environment({ device, threads, precision, versions, data_fingerprint }) {
  return pairs([
    ["Device", `${device}, ${plural(threads, "thread")}, ${precision}`],
    ["Versions", Object.entries(versions).map((pair) => pair.join(" ")).join(", ")],
    ["Data", h("code", data_fingerprint)],
  ]);
}

/** What was read. A data set may have thousands of classes, so the tables fold away. */
function data({ classes, train, val, test, train_counts, val_counts, test_counts, left_out }) {
  const split = (title, counts) => ({ title, kind: "number", cell: (index) => count(counts[index]) });
  const byClass = [{ title: "Class", kind: "wide", cell: (index) => classes[index] }, split("Training", train_counts), split("Validation", val_counts), split("Test", test_counts)];
  const omitted = [{ title: "Left out", kind: "wide", cell: (each) => each.name }, { title: "Why", kind: "wide", cell: (each) => each.reason }];
  return h("section.card", { "aria-label": "Data" },
    h("h2", "Data"),
    h("details.entry",
      h("summary", `${count(classes.length)} classes`, h("span.muted", `${count(train)} training, ${count(val)} validation and ${count(test)} test examples`)),
      table(byClass, [...classes.keys()])),
    left_out.length > 0 && h("details.entry", h("summary", `${count(left_out.length)} left out`), table(omitted, left_out)));
}

present({
  facts: (work) => [
    work.sweep_id && h("a", { href: `${ROOT}/sweeps/${work.sweep_id}` }, "part of a sweep"),
    work.forked_from && h("a", { href: `${ROOT}/experiments/${work.forked_from}` }, `forked from ${work.forked_from}`),
    work.reused_from && h("a", { href: `${ROOT}/experiments/${work.reused_from}` }, `reused from ${work.reused_from}`),
    work.attempt > 1 && h("span", `attempt ${work.attempt}`),
  ],
  actions: (work, epochs) => [
    epochs.length > 0 && h("button", { onclick: () => fork(work) }, "Fork"),
    epochs.length > 0 && h("a.button", { href: `${API}${path}/metrics/export`, download: true }, "Metrics CSV"),
    work.summary && h("a.button", { href: `${API}${path}/model`, download: true }, "Download model"),
  ],
  show(work, epochs) {
    const progress = isActive(work) && work.total_steps && h("progress", { value: work.step, max: work.total_steps, "aria-label": "Steps" });
    fill(byId("figures"), epochs.length ? h("div.card", headline(work, epochs)) : noCurves(work), progress);
    fill(byId("environment"), work.environment && environment(work.environment));
    // It never changes, and thousands of rows are too many to compare at each redraw.
    if (work.data && !byId("data").firstChild) fill(byId("data"), data(work.data));
    show(byId("plots"), curves(epochs));
  },
});
