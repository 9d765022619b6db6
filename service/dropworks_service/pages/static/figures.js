// The figures of a comparison: intervals, mean curves, and the objective against each parameter.

import { inline } from "./format.js";
import { isFraction, titleOf } from "./metrics.js";
import { COLOURS, GREY, axis, epochAxis, literal, metricAxis, wrapped } from "./plots.js";

const MAX_INTERVALS = 30;
const natural = new Intl.Collator("en", { numeric: true }).compare;
const written = (value) => (typeof value === "string" ? value : inline(value));
const nameOf = (row, width) => wrapped(row.label + (row.is_baseline ? " (baseline)" : ""), width);
const lines = (label) => label.split("<br>").length;
const DASHED = { color: GREY, width: 1.5, dash: "dash" };

/** The rows that get a line, with their colours, which stay put while the ranking shifts. */
export function palette({ items }) {
  const best = items.filter((row) => !row.is_baseline).slice(0, COLOURS.length);
  const coloured = best.sort((a, b) => natural(a.label, b.label)).map((row, index) => [row, COLOURS[index]]);
  return new Map([...items.filter((row) => row.is_baseline).map((row) => [row, GREY]), ...coloured]);
}

const errorBars = (estimates, color, scale = 1) => ({
  array: estimates.map(({ mean, ci_high }) => (ci_high == null ? null : (ci_high - mean) * scale)),
  color,
  thickness: 1.5,
  width: 3,
});

export function intervals(comparison) {
  const { items, objective } = comparison;
  const colours = palette(comparison);
  const scored = items.filter((row) => row.mean != null);
  const rows = scored.filter((row, rank) => rank < MAX_INTERVALS || row.is_baseline);
  const baseline = rows.find((row) => row.is_baseline);
  const ticktext = rows.map((row) => nameOf(row, innerWidth < 600 ? 24 : 36));
  const height = 70 + Math.max(100, rows.length * (10 + 16 * Math.max(...ticktext.map(lines))));
  function figure(name, title, xaxis, reference, estimateOf, scale, bands = []) {
    const dot = (row, y) => {
      const [estimate, color] = [estimateOf(row), colours.get(row) ?? GREY];
      const marker = { color, size: 8, symbol: row.standing === "complete" ? "circle" : "circle-open" };
      const error_x = estimate && errorBars([estimate], color, scale);
      return estimate && { x: [estimate.mean * scale], y: [y], error_x, marker, mode: "markers", name: nameOf(row), hoverinfo: "x+name" };
    };
    const yaxis = { tickvals: rows.map((_, y) => y), ticktext, range: [rows.length - 0.5, -0.5], showline: false, fixedrange: true, ticklabelstandoff: 6 };
    const shapes = reference == null ? [] : [{ type: "line", x0: reference, x1: reference, yref: "paper", y0: 0, y1: 1, line: DASHED, layer: "below" }];
    const layout = { xaxis, yaxis, shapes: [...bands, ...shapes], showlegend: false, height };
    const cut = rows.length < scored.length ? ` (the best ${MAX_INTERVALS})` : "";
    return { name, title: title + cut, data: rows.map(dot).filter(Boolean), layout };
  }
  const [measure, inPoints] = [titleOf(objective), isFraction(objective)];
  const gapAxis = axis(inPoints ? `Points of ${measure.toLowerCase()}` : measure, { hoverformat: inPoints ? "+.2f" : "+.4f" });
  const margin = comparison.margin * (inPoints ? 100 : 1);
  const band = { type: "rect", x0: -margin, x1: margin, yref: "paper", y0: 0, y1: 1, fillcolor: `${COLOURS[0]}20`, line: { width: 0 }, layer: "below" };
  return [
    figure("intervals", "Means with 95% intervals", metricAxis(measure, objective), baseline?.mean, (row) => row, 1),
    figure("differences", "Paired differences from the baseline", gapAxis, 0, (row) => row.difference, inPoints ? 100 : 1, [band]),
  ].filter(({ data }) => data.length);
}

export function curves(comparison, metric, logarithmic) {
  const drawn = [...palette(comparison)].filter(([row]) => row.curves?.metrics[metric]);
  if (!drawn.length) return [];
  const means = drawn.flatMap(([row]) => row.curves.metrics[metric].mean).filter((mean) => mean != null && (mean > 0 || !logarithmic));
  // The means set the range: with few seeds, an early band can be wider than the whole curve.
  const [low, high] = means.length ? [Math.min(...means), Math.max(...means)] : [0.01, 1];
  const pad = 0.08 * (high - low || Math.abs(high) || 1);
  const least = low < 0 ? -Infinity : 0;
  const range = logarithmic ? [Math.log10(low / 1.3), Math.log10(high * 1.15)] : [Math.max(low - pad, least), high + pad];
  const yaxis = metricAxis(titleOf(metric), metric, { range, type: logarithmic ? "log" : "linear" });
  if (logarithmic && high / low > 5 && high / low < 1000) yaxis.dtick = "D2";
  if (logarithmic && !isFraction(metric)) yaxis.tickformat = "~g";

  function figure(against, xaxis) {
    const data = drawn.flatMap(([row, color], index) => {
      const [x, band] = [row.curves[against], row.curves.metrics[metric]];
      const shared = { legendgroup: `${index}`, mode: x.length > 1 ? "lines" : "markers" };
      const line = { ...shared, x, y: band.mean, name: nameOf(row), line: { color, width: 2, dash: row.is_baseline ? "dash" : "solid" } };
      if (!band.low) return [line];
      const floor = band.low.map((value) => Math.max(value, logarithmic ? low / 10 : least));
      const outline = { x: [...x, ...x.toReversed()], y: [...band.high, ...floor.toReversed()] };
      return [{ ...shared, ...outline, mode: "lines", fill: "toself", fillcolor: `${color}20`, line: { width: 0 }, hoverinfo: "skip", showlegend: false }, line];
    });
    const height = 280 + 12 * drawn.reduce((sum, [row]) => sum + lines(nameOf(row)), 0);
    const layout = { xaxis, yaxis, height, showlegend: true, uirevision: `${metric} ${logarithmic}` };
    return { name: `${metric}-by-${against}`, title: `${titleOf(metric)} against ${against}`, data, layout };
  }
  const epochs = Math.max(...drawn.map(([row]) => row.curves.epochs.at(-1)));
  return [figure("epochs", epochAxis(epochs)), figure("seconds", axis("Seconds of training", { hoverformat: ".2f" }))];
}

/** How to place a parameter's values: on a scale if all are numbers or all percentages, else in turn. */
function scale(path, values) {
  const labels = [...new Set(values.map(written))].sort(natural);
  const percent = values.every((value) => /^[\d.e-]+%$/.test(value));
  const numeric = percent || values.every((value) => typeof value === "number");
  const place = (label) => (numeric ? parseFloat(label) : labels.indexOf(label));
  const places = labels.map(place);
  const few = !numeric || labels.length <= 8;
  const ticks = few ? { tickvals: places, ticktext: labels.map((label) => wrapped(label, 18)) } : { ticksuffix: percent ? "%" : "" };
  const lowest = Math.min(...places);
  const evenly = places.toSorted((a, b) => a - b).every((at, i, all) => i < 2 || Math.abs(at - all[i - 1] - (all[1] - all[0])) < 1e-9);
  const type = lowest > 0 && Math.max(...places) / lowest >= 8 && !evenly ? "log" : "linear";
  const range = numeric ? undefined : [-0.5, labels.length - 0.5];
  return { numeric, place: (value) => place(written(value)), xaxis: axis(literal(path), { ...ticks, type, range }) };
}

/** In a grid, a line joins the configurations that differ in this parameter alone. */
function series(rows, path) {
  const others = (row) => Object.entries(row.params).filter(([key]) => key !== path).sort();
  const nameFor = (row) => others(row).map(([key, value]) => `${key.split(".").at(-1)}=${written(value)}`).join(" ");
  const groups = [...Map.groupBy(rows, nameFor)].sort(([a], [b]) => natural(a, b));
  const isGrid = groups.length <= COLOURS.length && groups.length < rows.length;
  return isGrid ? groups.map(([name, members]) => ({ name, members, joined: true })) : [{ name: "", members: rows }];
}

export function parameters({ items, objective }) {
  const complete = items.filter((row) => row.mean != null && row.standing === "complete" && row.same_data);
  const mean = complete.find((row) => row.is_baseline)?.mean;
  const label = { text: "baseline", textposition: "middle", yanchor: "bottom", font: { size: 11, color: GREY } };
  const shapes = mean == null ? [] : [{ type: "line", xref: "paper", x0: 0, x1: 1, y0: mean, y1: mean, line: DASHED, layer: "below", label }];
  const paths = [...new Set(complete.flatMap((row) => Object.keys(row.params)))];
  if (complete.length <= paths.length) return []; // too few to tell one parameter from another
  return paths.flatMap((path) => {
    const rows = complete.filter((row) => row.params[path] != null);
    if (new Set(rows.map((row) => written(row.params[path]))).size < 2) return [];
    const { numeric, place, xaxis } = scale(path, rows.map((row) => row.params[path]));
    const data = series(rows, path).map(({ name, members, joined }, index, all) => {
      const points = members.toSorted((a, b) => place(a.params[path]) - place(b.params[path]));
      const aside = numeric ? 0 : (index - (all.length - 1) / 2) * 0.07;
      return {
        name: wrapped(name) || "others",
        x: points.map((row) => place(row.params[path]) + aside),
        y: points.map((row) => row.mean),
        error_y: errorBars(points, `${COLOURS[index]}90`),
        text: points.map((row) => nameOf(row)),
        hoverinfo: "y+text",
        mode: joined && numeric ? "lines+markers" : "markers",
        marker: { color: COLOURS[index], size: 7 },
        line: { color: COLOURS[index], width: 1.5 },
      };
    });
    const layout = { xaxis, yaxis: metricAxis(titleOf(objective), objective), shapes, showlegend: data.length > 1 };
    return [{ name: `${objective}-by-${path}`, title: `${titleOf(objective)} against ${path}`, data, layout }];
  });
}
