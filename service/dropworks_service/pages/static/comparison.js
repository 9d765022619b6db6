// A comparison on a page: the verdict, the ranking and the figures.

import { ROOT } from "./address.js";
import { byId, figures, fill, h, table } from "./dom.js";
import { curves, intervals, palette, parameters } from "./figures.js";
import { NOTHING, duration, margin, plain, plural, signed } from "./format.js";
import { METRICS, TARGET, isFraction, nameOf, onSplit, titleOf } from "./metrics.js";
import { show } from "./plots.js";

const [metric, logarithmic] = ["metric", "logarithmic"].map(byId);
const MAX_RUN_LINKS = 5;
let latest;

const runLink = (id, text) => h("a", { href: `${ROOT}/experiments/${id}`, title: id }, text);

function runLinks(ids) {
  const links = ids.map((id, index) => [runLink(id, index + 1), " "]);
  return ids.length > MAX_RUN_LINKS ? h("details", h("summary", ids.length), links) : links;
}

const onTest = (objective) => onSplit("test", objective);

function verdict(comparison) {
  const { outcome, sentence, confirmation, recommended } = comparison.verdict;
  const tested = onTest(comparison.objective);
  const unit = isFraction(tested) ? "points" : "";
  const { challenger, baseline, difference } = confirmation ?? {};
  const onFreshSeeds = difference && [
    [`Challenger's test ${nameOf(tested)}`, plain(challenger.mean, tested), margin(challenger, tested)],
    [`Baseline's test ${nameOf(tested)}`, plain(baseline.mean, tested), margin(baseline, tested)],
    [`Difference on ${plural(difference.n, "fresh seed")}`, signed(difference.mean, tested), `${margin(difference, tested)} ${unit}`],
    ["The difference's interval", `${Number((100 * difference.level).toFixed(2))}%`, `over ${difference.covers}`],
  ];
  const [field, trivial] = difference ? [tested, comparison.trivial_test] : [comparison.objective, comparison.trivial];
  const entries = [
    recommended && ["Recommended", runLink(recommended.experiment_id, recommended.label)],
    recommended && ["Outcome", outcome.replace("_", " ")],
    ...(onFreshSeeds || []),
    trivial != null && [`${titleOf(field)} when ignoring the input`, plain(trivial, field)],
  ];
  return h(`section.notice.verdict.${outcome}`, { "aria-label": "Verdict" }, h("p", sentence), entries.some(Boolean) && figures(entries));
}

function ranking(comparison) {
  const { items, objective, notes, target_error } = comparison;
  const colours = palette(comparison);
  const withMargin = (text, estimate, measure) => [text, h("span.muted", ` ${margin(estimate, measure)}`)];
  const estimate = (found, measure) => withMargin(plain(found.mean, measure), found, measure);
  const label = (row) => [
    h("span.swatch", { style: { color: colours.get(row) ?? "transparent" } }),
    row.label,
    row.is_baseline && h("span.tag", "baseline"),
    row.label === comparison.verdict.recommended?.label && h("span.tag.succeeded", "recommended"),
    row.standing !== "complete" && h(`span.tag.${row.standing}`, row.standing),
    row.not_comparable && h("span.tag", row.not_comparable),
  ];
  const gap = ({ difference }) =>
    difference ? withMargin(h(`span.${difference.outcome}`, { title: difference.outcome?.replace("_", " ") }, signed(difference.mean, objective)), difference, objective) : NOTHING;
  const p = (value) => (value == null ? NOTHING : value < 0.001 ? "<0.001" : value.toFixed(3));
  const reached = (row) =>
    row.epochs_to_target ? [plural(row.epochs_to_target, "epoch"), h("span.muted", `, ${duration(row.seconds_to_target)}`)] : NOTHING;
  const numbers = [
    ["Seeds", (row) => row.n],
    [titleOf(objective), (row) => estimate(row, objective)],
    ["Against baseline", gap],
    ["p", (row) => p(row.difference?.p_adjusted)],
    [titleOf(onTest(objective)), (row) => estimate(row.test, onTest(objective))],
    [target_error == null ? "To target" : `To ${plain(target_error, TARGET)}${objective === TARGET ? "" : ` ${nameOf(TARGET)}`}`, reached],
    ["Step time", (row) => (row.relative_step_time ? `${row.relative_step_time.toFixed(2)}×` : NOTHING)],
  ];
  const columns = [
    { title: "Configuration", kind: "wide", cell: label },
    ...numbers.map(([title, cell]) => ({ title, cell, kind: "number" })),
    { title: "Runs", cell: (row) => runLinks(row.experiment_ids) },
  ];
  const failures = items.flatMap((row) =>
    row.left_out.filter((run) => ["failed", "succeeded"].includes(run.status)).map((run) =>
      h("p", runLink(run.experiment_id, `${row.label}, seed ${run.seed}`), `, ${run.status}: ${run.reason}`)));
  const confirming = comparison.verdict.confirmation?.experiment_ids.map((id, index) => [" ", runLink(id, index + 1)]);
  const remarks = h("p", notes.join(" "), confirming && [" The confirmation runs are not in this table:", confirming]);
  return h("div.card", table(columns, items), h("footer", failures, remarks));
}

function showCurves() {
  const drawn = curves(latest, metric.value, logarithmic.checked);
  byId("curves").hidden = !latest.items.some((row) => row.curves);
  show(byId("plots"), drawn);
}

export function showComparison(comparison) {
  latest = comparison;
  fill(byId("verdict"), verdict(comparison));
  fill(byId("ranking"), ranking(comparison));
  const fields = ["val", "train"].flatMap((split) => METRICS.map(({ name }) => `${split}_${name}`));
  const measured = [...new Set([comparison.objective, ...fields])].filter((name) => comparison.items.some((row) => row.curves?.metrics[name]));
  fill(metric, measured.map((value) => h("option", { value }, titleOf(value))));
  show(byId("intervals"), intervals(comparison));
  showCurves();
  show(byId("parameters"), parameters(comparison));
}

metric.onchange = logarithmic.onchange = showCurves;
