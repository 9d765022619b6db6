// Plotly figures that follow the colour scheme, and that can be saved as images.

import { h, toast } from "./dom.js";
import { isFraction, metricOf } from "./metrics.js";

export const COLOURS = ["#3b76d9", "#e07b27", "#1fa187", "#cf4f8b", "#8a6ad8", "#b39b16", "#2aa5cf", "#a8694c"];
export const GREY = "#858d9b";

const LIGHT = { text: "#434c5c", grid: "#eceef2", line: "#b5bbc6", paper: "#fff" };
const DARK = { text: "#b4bdcb", grid: "#262c36", line: "#4a5362", paper: "#181c23" };
const CONFIG = { displayModeBar: false, showTips: false };
const HEIGHT = 300;
const dark = matchMedia("(prefers-color-scheme: dark)");

let loading;
const library = () => (loading ??= new Promise((resolve) => {
  const src = document.querySelector("meta[name=plotly]").content;
  document.head.append(h("script", { src, onload: () => resolve(window.Plotly) }));
}));

/** Plotly reads tags, links among them, in every label. Users' text goes through this. */
export const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

/** A literal label, broken into lines at spaces. */
export function wrapped(text, width = innerWidth < 600 ? 38 : 64) {
  const lines = text.match(new RegExp(`\\S.{0,${width - 1}}(?=\\s|$)|\\S{${width}}`, "gsu")) ?? [];
  return lines.map(literal).join("<br>");
}

export const axis = (text, more) => ({ title: { text, standoff: 8, font: { size: 12 } }, ...more });

export function metricAxis(text, field, more) {
  const formats = isFraction(field) ? { tickformat: ".2~%", hoverformat: ".2%" } : { hoverformat: ".4f" };
  return axis(metricOf(field).direction === "higher" ? `${text} (higher is better)` : text, { ...formats, ...more });
}

/** Epochs are whole, so a short run gets no ticks between them. */
export const epochAxis = (epochs) => axis("Epoch", epochs <= 8 ? { dtick: 1 } : {});

function themed({ data, layout }, theme) {
  const frame = { gridcolor: theme.grid, linecolor: theme.line, zerolinecolor: theme.line, showline: true, zeroline: false, automargin: true };
  return {
    data,
    layout: {
      height: HEIGHT,
      margin: { l: 56, r: 20, t: 10, b: 44 },
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: theme.text },
      paper_bgcolor: theme.paper,
      plot_bgcolor: theme.paper,
      hoverlabel: { bgcolor: theme.paper, bordercolor: theme.line, font: { color: theme.text }, namelength: -1 },
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", tracegroupgap: 0, font: { size: 11 } },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger should scroll
      ...layout,
      xaxis: { ...frame, ...layout.xaxis },
      yaxis: { ...frame, ...layout.yaxis },
    },
  };
}

class Plot {
  constructor(name) {
    this.name = name;
    this.title = h("h2");
    this.area = h("div");
    const save = (format) => h("button.quiet", { title: `Save as ${format}`, onclick: () => this.save(format) }, format);
    this.node = h("figure.card", { "data-name": name }, h("figcaption", this.title, save("PNG"), save("SVG")), this.area);
    dark.addEventListener("change", () => this.draw());
    new ResizeObserver(() => this.area.clientWidth !== this.width && this.draw()).observe(this.area);
  }

  async draw() {
    const Plotly = await library();
    if (!this.node.isConnected) return;
    const { data, layout } = themed(this.figure, dark.matches ? DARK : LIGHT);
    this.width = this.area.clientWidth;
    // While `uirevision` stays, new data keeps the user's zoom and hidden lines.
    await Plotly.react(this.area, data, { uirevision: this.figure.title, ...layout, width: this.width }, CONFIG);
  }

  /** Images are for papers and slides: light, and of one size whatever the window's. */
  async save(format) {
    const figure = themed(this.figure, LIGHT);
    const size = { width: 720, height: Math.max(figure.layout.height, 420), scale: format === "PNG" ? 2 : 1 };
    const options = { format: format.toLowerCase(), filename: this.name, ...size };
    await (await library()).downloadImage(figure, options).catch(() => toast("The plot could not be saved."));
  }
}

const plots = new Map();

/** Make a container hold these figures, each `{ name, title, data, layout }`. */
export function show(container, figures) {
  const shown = figures.map((figure) => {
    if (!plots.has(figure.name)) plots.set(figure.name, new Plot(figure.name));
    return Object.assign(plots.get(figure.name), { figure });
  });
  const nodes = shown.map((plot) => plot.node);
  const same = nodes.length === container.children.length && nodes.every((node) => node.parentNode === container);
  if (!same) container.replaceChildren(...nodes);
  for (const plot of shown) {
    plot.title.textContent = plot.figure.title;
    plot.draw();
  }
}
