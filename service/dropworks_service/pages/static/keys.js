// Single-key shortcuts: those that elements declare with `data-key`, and j and k through a table.

function step(by) {
  const rows = [...document.querySelectorAll("main tbody tr")];
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(at + by, 0)]?.querySelector("a, summary")?.focus();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog")) return;
  if (target.matches("input:not([type=checkbox]), textarea, select")) {
    if (key === "Escape") target.blur();
    return;
  }
  const bound = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
  else if (key === "x") target.closest("tr")?.querySelector("[type=checkbox]")?.click();
  else if (bound?.matches("input")) bound.focus();
  else if (bound) bound.click();
  else return;
  event.preventDefault();
});
