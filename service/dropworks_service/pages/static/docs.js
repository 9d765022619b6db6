// The API's reference, from its OpenAPI document.

import { ROOT } from "./address.js";
import { byId, fill, h, table } from "./dom.js";

const api = await (await fetch(`${ROOT}/openapi.json`)).json();
const LIMITS = { minimum: "≥", exclusiveMinimum: ">", maximum: "≤", exclusiveMaximum: "<", default: "default" };

const prose = (text = "") => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
const joined = (parts) => parts.flatMap((part, index) => (index ? [" | ", part] : [part]));
const example = (value) => h("p", "Example: ", h("code", JSON.stringify(value)));

function type(schema = {}) {
  const choices = schema.anyOf ?? schema.oneOf;
  const name = schema.$ref?.split("/").at(-1);
  const limits = Object.keys(LIMITS).filter((key) => schema[key] != null);
  const note = limits.length > 0 && h("span.muted", ` (${limits.map((key) => `${LIMITS[key]} ${JSON.stringify(schema[key])}`).join(", ")})`);
  if (name) return [h("a", { href: `#${name}` }, name), note];
  if (choices) return [joined(choices.map(type)), note];
  if (schema.enum || "const" in schema) return [(schema.enum ?? [schema.const]).map((each) => JSON.stringify(each)).join(" | "), note];
  if (schema.items) return ["list of ", type(schema.items), note];
  if (schema.additionalProperties?.constructor === Object) return ["mapping to ", type(schema.additionalProperties)];
  return [schema.format ?? schema.type ?? "any", note];
}

function fields(title, rows) {
  return rows.length > 0 && table([
    { title, cell: (row) => [h("code", row.name), row.in && h("span.tag", row.in), row.required && h("span.tag", "required")] },
    { title: "Type", kind: "wide mono", cell: (row) => type(row.schema) },
    { title: "Meaning", kind: "wide", cell: (row) => prose(row.description) },
  ], rows);
}

function operation({ method, path, summary, description, parameters = [], requestBody, responses }) {
  const schemaOf = ({ content = {} }) => Object.values(content)[0]?.schema ?? { type: Object.keys(content)[0] ?? "nothing" };
  const body = requestBody && { name: "body", required: requestBody.required, schema: schemaOf(requestBody), description: Object.keys(requestBody.content).join(" or ") };
  const answers = Object.entries(responses).map(([name, each]) => ({ name, schema: schemaOf(each), description: each.description }));
  return h("details.entry",
    h("summary", h("code", h("b", method.toUpperCase()), path), h("span.muted", summary)),
    description && h("p", prose(description)),
    fields("Request", [...parameters, body].filter(Boolean)),
    fields("Response", answers));
}

function model([id, schema]) {
  const rows = Object.entries(schema.properties ?? {}).map(([name, field]) =>
    ({ name, schema: field, description: field.description, required: schema.required?.includes(name) }));
  return h("details.entry", { id },
    h("summary", h("code", id), h("span.muted", prose(schema.description?.split("\n")[0]))),
    fields("Field", rows) || h("p.mono", type(schema)),
    schema.examples?.map(example));
}

function reveal() {
  const entry = byId(location.hash.slice(1));
  if (entry) Object.assign(entry, { open: true }).scrollIntoView();
}

const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, each]) => ({ method, path, ...each })));
const groups = Object.entries(Object.groupBy(operations, (each) => each.tags?.[0] ?? "other"));
fill(byId("reference"),
  groups.map(([tag, members]) => h("section.card", h("h2", tag), members.map(operation))),
  h("section.card", h("h2", "Schemas"), Object.entries(api.components.schemas).sort().map(model)));
addEventListener("hashchange", reveal);
reveal();
