// Where the pages are. Behind a reverse proxy, a prefix may stand before each of the server's paths.

const meta = (name) => document.querySelector(`meta[name="${name}"]`).content;

export const ROOT = meta("root");
/** This page's path, without the prefix. */
export const PATH = meta("path");
