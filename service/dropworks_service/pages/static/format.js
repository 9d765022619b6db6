// Numbers, times and specs as text.

import { h } from "./dom.js";
import { isFraction } from "./metrics.js";

export const NOTHING = "–";

export const count = (value) => Math.round(value).toLocaleString("en");
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** A value without its sign: in points for a field that is a fraction, and otherwise as it is. */
const size = (value, field) =>
  isFraction(field) ? Math.abs(value * 100).toFixed(2) : Math.abs(value).toFixed(4);
const minus = (value, field) => (value < 0 && Number(size(value, field)) ? "−" : "");

export const plain = (value, field) =>
  value == null ? NOTHING : minus(value, field) + size(value, field) + (isFraction(field) ? "%" : "");

export const signed = (value, field) => (minus(value, field) || "+") + size(value, field);

export const margin = ({ mean, ci_high }, field) =>
  ci_high == null ? "" : `±${size(Math.max(ci_high - mean, 1e-4), field)}`;

export function duration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(seconds < 1 ? 2 : 1)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} min ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const took = ({ started_at, finished_at }) =>
  started_at && finished_at && duration((new Date(finished_at) - new Date(started_at)) / 1000);

export function moment(iso) {
  const date = new Date(iso);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const style = { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return h("time", { datetime: iso, title: date.toString() }, date.toLocaleString(undefined, style));
}

const isMapping = (value) => value?.constructor === Object;
const fields = (mapping) => Object.entries(mapping).filter(([, value]) => value !== null);

/** A value on one line of YAML. */
export function inline(value) {
  if (Array.isArray(value)) return `[${value.map(inline).join(", ")}]`;
  if (isMapping(value)) return `{${fields(value).map(([k, v]) => `${inline(k)}: ${inline(v)}`).join(", ")}}`;
  const bare = typeof value === "string" && /^(?!(true|false|null)$)[a-z][\w./-]*$/i.test(value);
  return bare ? value : JSON.stringify(value);
}

/** A spec as YAML that can be submitted again. Short mappings stay on one line. */
export function yaml(mapping, indent = "") {
  const lines = fields(mapping).map(([key, value]) => {
    const start = `${indent}${inline(key)}:`;
    const line = `${start} ${inline(value)}`;
    return line.length > 46 && isMapping(value) ? `${start}\n${yaml(value, `${indent}  `)}` : line;
  });
  return lines.join("\n");
}
