// Status components that the job list and the job page share.

import { h } from "../dom.js";
import { toSentenceCase } from "../format.js";

const PHASES = {
  queued: "Waiting for a worker",
  compile: "Compiling",
  warmup: "Warming up",
  diagnostics: "Diagnosing",
};

export function renderBadge({ status, converged }) {
  if (converged === null) return h(`span.badge.${status}`, toSentenceCase(status));
  return converged ? h("span.badge.succeeded", "Converged") : h("span.badge.unconverged", "Not converged");
}

export function formatPhase({ progress: { phase, fraction } }) {
  return `${PHASES[phase] ?? toSentenceCase(phase)}${fraction ? ` ${Math.floor(100 * fraction)}%` : ""}`;
}

export function renderLabels(job) {
  return Object.entries(job.labels).map(([key, value]) => h("span.label", `${key}=${value}`));
}

/** Renders an error with its source line and a caret under its column. */
export function renderErrorDetail({ detail, pointer, line, column, source_line: source }) {
  // In a compact model, lines and columns are relative to one entry, which only the pointer identifies.
  const errorLocation = line && pointer === "/model/stan" ? `Line ${line}, column ${column}` : pointer;
  const caretIndent = source?.slice(0, column - 1).replace(/[^\t]/g, " ");
  return h(
    "div.error",
    { role: "alert" },
    h("p", errorLocation ? h("strong", `${errorLocation}: `) : null, detail),
    source ? h("pre", `${source}\n${caretIndent}^`) : null,
  );
}
