// Building the page. Strings only ever become text nodes, so users' text stays text.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** An element, such as `h("a.button", { href }, "Open")`. The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") Object.assign(node.style, value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

/** Give a node new children. It changes only what differs, so focus, selection and scroll stay. */
export function fill(node, ...children) {
  const wanted = [...h("div", children).childNodes];
  const old = [...node.childNodes];
  old.slice(wanted.length).forEach((child) => child.remove());
  wanted.forEach((child, index) => (old[index] ? patch(old[index], child) : node.append(child)));
}

function patch(old, wanted) {
  if (old.nodeName === "DETAILS") wanted.open = old.open;
  if (old.isEqualNode(wanted)) return;
  // A control's handler belongs to its text, so a control is replaced and never patched.
  const alike = old.cloneNode().isEqualNode(wanted.cloneNode()) && !wanted.onclick;
  if (alike) fill(old, [...wanted.childNodes]);
  else old.replaceWith(wanted);
}

/** Each column is `{ title, cell: (item) => children, kind: a class, sort: aria-sort }`. */
export function table(columns, items) {
  const head = columns.map(({ title, kind, sort }) => h("th", { class: kind, "aria-sort": sort }, title));
  const row = (item) => h("tr", columns.map(({ cell, kind }) => h("td", { class: kind }, cell(item))));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", items.map(row))));
}

export const empty = (title, text, ...more) => h("div.card.empty", h("h2", title), h("p", text), more);

export const badge = (status) => h(`span.status.${status}`, status);

export const pairs = (entries) =>
  h("dl.pairs", entries.map(([name, value]) => [h("dt", name), h("dd", value)]));

/** Headline numbers, each `[name, value, small print]`. */
export const figures = (entries) =>
  h("dl.figures", entries.filter(Boolean).map(([name, value, note]) =>
    h("div", h("dt", name), h("dd", value, note && h("small", note)))));

export const refusal = (error) => h("div.notice.failed", { role: "alert" }, h("pre", error.message));

export function toast(text) {
  const node = document.body.appendChild(h("p.toast", { role: "alert" }, text));
  setTimeout(() => node.remove(), 6000);
}

/** Ask before acting. If `act` fails, the dialog stays open and says why. */
export function confirm(title, body, label, act) {
  const fault = h("div", { hidden: true });
  const proceed = h("button.primary", label);
  async function onsubmit(event) {
    event.preventDefault();
    proceed.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      fill(fault, refusal(error));
      fault.hidden = proceed.disabled = false;
    }
  }
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const form = h("form", { onsubmit }, h("h2", title), body, fault, h("div.actions", back, proceed));
  const dialog = h("dialog.card", { onclose: () => dialog.remove() }, form);
  document.body.appendChild(dialog).showModal();
}
