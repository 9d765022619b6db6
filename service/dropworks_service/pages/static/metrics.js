// The server's registry of metrics. A field is a split and a metric's name, joined by "_".

const registry = JSON.parse(document.querySelector("meta[name=registry]").content);
const SPLITS = { train: "Training", val: "Validation", test: "Test" };

export const METRICS = registry.metrics;
/** The meanings of the values that built-in methods schedule, by name. */
export const SCHEDULED = registry.scheduled;
/** The field that ranks runs by default, and the one that a comparison's target refers to. */
export const { objective: OBJECTIVE, target: TARGET } = registry;

const byField = new Map(Object.keys(SPLITS).flatMap((split) => METRICS.map((metric) => [`${split}_${metric.name}`, { split, ...metric }])));

/** Undefined for a field that is no metric's. */
export const metricOf = (field) => byField.get(field);
export const onSplit = (split, field) => `${split}_${metricOf(field).name}`;
export const isFraction = (field) => metricOf(field).unit === "fraction";
export const nameOf = (field) => metricOf(field).name.replaceAll("_", " ");
export const titleOf = (field) => `${SPLITS[metricOf(field).split]} ${nameOf(field)}`;
