// Talking to the REST API: single requests, polling, and server-sent events.

import { ROOT } from "./address.js";
import { byId } from "./dom.js";

export const API = `${ROOT}/api/v1`;
const RETRY_MS = 2000;
const RECONNECT_MS = 700;

/** A problem document. Any other error means that the server was not reached. */
export class Refusal extends Error {
  constructor(problem) {
    super(problem.detail);
    this.status = problem.status;
    this.errors = problem.errors;
  }
}

export const isActive = (work) => ["queued", "running"].includes(work.status);

export async function request(path, options) {
  const response = await fetch(API + path, options).catch(() => null);
  if (!response || response.status > 500) throw new Error("The server does not answer.");
  // The session has ended: a reload shows the login, and this page has nothing more to do.
  if (response.status === 401) return new Promise(() => location.reload());
  if (!response.ok) throw new Refusal(await response.json());
  return response.status === 204 ? null : response.json();
}

/** YAML covers JSON too. With one key, a repeated click submits once. */
export function post(path, body, key) {
  const headers = { "Content-Type": "application/yaml", ...(key && { "Idempotency-Key": key }) };
  return request(path, { method: "POST", body, headers });
}

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function visible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** A GET that sits out an outage. */
export async function get(path) {
  for (;;) {
    try {
      const answer = await request(path);
      byId("offline").hidden = true;
      return answer;
    } catch (error) {
      byId("offline").hidden = error instanceof Refusal;
      if (error instanceof Refusal) throw error;
      await sleep(RETRY_MS);
    }
  }
}

/** Repeat `refresh` while the tab is in view, until it returns false. A slow one runs less often. */
export async function poll(refresh, ms = 2000) {
  for (;;) {
    const started = performance.now();
    if ((await refresh()) === false) return;
    await sleep(Math.max(ms, 4 * Math.min(performance.now() - started, 5000)));
    await visible();
  }
}

/**
 * Pass an experiment's or a sweep's events to `on`, until it has ended. Each stream begins with
 * `on.reset`, and a hidden tab holds none: a browser allows six connections to a server in all.
 */
export async function follow(path, on) {
  let last = null;
  while (!last?.finished_at) {
    if ((await get(path)).status !== last?.status) {
      on.reset();
      last = await stream(`${API}${path}/events`, on);
    }
    await sleep(RECONNECT_MS);
    await visible();
  }
}

/** Resolves to the state that the stream ended on, or to null if it broke off. */
function stream(url, on) {
  return new Promise((resolve) => {
    const source = new EventSource(url);
    const leave = () => document.hidden && close(null);
    function close(state) {
      source.close();
      document.removeEventListener("visibilitychange", leave);
      resolve(state);
    }
    for (const kind of ["epoch", "log", "state"]) {
      source.addEventListener(kind, (event) => {
        const data = JSON.parse(event.data);
        on[kind]?.(data);
        if (kind === "state" && !isActive(data)) close(data);
      });
    }
    source.onerror = () => close(null);
    document.addEventListener("visibilitychange", leave);
  });
}
