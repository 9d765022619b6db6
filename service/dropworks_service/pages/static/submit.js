// Writing a spec and submitting it.

import { ROOT } from "./address.js";
import { get, newKey, post } from "./api.js";
import { byId, fill, h, pairs, refusal } from "./dom.js";
import { yaml } from "./format.js";

const digits = { dataset: { name: "digits" }, model: { name: "mlp" }, training: { epochs: 20 } };
const EXAMPLES = {
  "multi-sample": { name: "digits-8-samples", ...digits, dropout: { samples: 8 } },
  malicious: { name: "digits-malicious", ...digits, dropout: { method: "malicious", schedule: { kind: "forward_annealing", rho: "2%" } } },
  sweep: { name: "sample-count", base: digits, space: { "dropout.samples": { values: [1, 2, 8] } }, seeds: [0, 1, 2] },
};

const [form, text, send] = ["form", "text", "send"].map(byId);
const query = new URLSearchParams(location.search);
let key;

const isSweep = () => /(^|[{,])\s*["']?(base|space)["']?\s*:/m.test(text.value.replace(/(^|\s)#.*/g, ""));

function changed() {
  key = newKey();
  send.textContent = isSweep() ? "Submit sweep" : "Submit experiment";
  history.replaceState({ draft: text.value }, "");
}

function write(spec) {
  text.value = typeof spec === "string" ? spec : `${yaml(spec)}\n`;
  fill(byId("problems"));
  changed();
}

/** Select the last key of a dotted path, as far as its keys are found in turn. */
function locate(field) {
  let [start, end] = [0, 0];
  for (const name of field.split(".")) {
    const at = /^\d+$/.test(name) ? -1 : text.value.indexOf(name, end);
    if (at >= 0) [start, end] = [at, at + name.length];
  }
  text.focus();
  text.setSelectionRange(start, end);
}

function problems(errors) {
  const item = ({ field, message, value }) =>
    h("li",
      field ? [h("button.mono", { type: "button", onclick: () => locate(field) }, field), ": "] : "The spec ",
      message,
      value != null && h("span.muted", " (got ", h("code", value), ")"));
  return h("div.notice.failed", h("h2", "Nothing was submitted"), h("ul", errors.map(item)));
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const route = isSweep() ? "/sweeps" : "/experiments";
  send.disabled = true;
  try {
    location.assign(`${ROOT}${route}/${(await post(route, text.value, key)).id}`);
    key = newKey();
  } catch (error) {
    fill(byId("problems"), error.errors?.length ? problems(error.errors) : refusal(error));
  }
  send.disabled = false;
};
text.oninput = changed;
text.onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) ? form.requestSubmit() : true;
byId("examples").append(...Object.entries(EXAMPLES).map(([name, spec]) => h("button", { onclick: () => write(spec) }, name)));

const copied = ["experiment", "sweep"].find((noun) => query.has(noun));
if (history.state?.draft) write(history.state.draft);
else if (!copied) write(EXAMPLES[query.get("example")] ?? EXAMPLES["multi-sample"]);
else {
  await get(`/${copied}s/${encodeURIComponent(query.get(copied))}`)
    .then((work) => write(work.spec), (error) => fill(byId("problems"), refusal(error)));
}
// Anything typed before this point would have been overwritten, or mixed with the first spec.
text.readOnly = false;

const catalog = async (title, route) =>
  [h("h2", title), pairs((await get(route)).items.map((entry) => [h("code", entry.name), entry.description]))];
fill(byId("catalog"), await Promise.all([catalog("Data sets", "/datasets"), catalog("Models", "/models")]));
