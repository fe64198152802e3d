// Formatting of numbers, times and JSON for display.

const MISSING = "–";

/**
 * Formats `value` to five significant digits or, given `sd`, to the third digit of `sd`, which resolves 5e7 ±
 * 0.5.
 */
export function formatNumber(value, sd) {
  if (typeof value !== "number") return value ?? MISSING;
  const magnitude = Math.abs(value);
  if (!(sd > 0) && Number.isInteger(value) && magnitude < 1e15) return String(value);
  const decimals = 2 - Math.floor(Math.log10(sd > 0 ? sd : magnitude / 100));
  if (decimals > 9 || magnitude >= 1e15) {
    const fractionDigits = decimals + Math.floor(Math.log10(magnitude));
    return value.toExponential(Math.min(Math.max(fractionDigits, 3), 16));
  }
  const text = value.toFixed(Math.max(0, decimals));
  return Number(text) === 0 ? text.replace("-", "") : text;
}

export function formatFixed(value, decimals) {
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return value == null ? MISSING : value.toLocaleString("en", digits);
}

export function formatDuration(seconds) {
  if (seconds == null) return null;
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function formatRunTime(job) {
  if (!job.started_at) return null;
  const end = job.finished_at ? Date.parse(job.finished_at) : Date.now();
  return formatDuration(Math.max(0, end - Date.parse(job.started_at)) / 1000);
}

export function formatTimestamp(text) {
  return new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

export function toSentenceCase(code) {
  return code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");
}

export function getJobName(job) {
  return job.name || `Job ${job.id.slice(-6)}`;
}

/** Formats `value` as JSON with one line for each field, and each array of scalars on one line. */
export function formatJson(value, indent = "") {
  const inner = `${indent}  `;
  const formatLines = (items, open, close) =>
    `${open}\n${inner}${items.join(`,\n${inner}`)}\n${indent}${close}`;
  if (value === null || typeof value !== "object" || !Object.keys(value).length) return JSON.stringify(value);
  if (!Array.isArray(value)) {
    const fields = Object.entries(value).map(
      ([name, item]) => `${JSON.stringify(name)}: ${formatJson(item, inner)}`,
    );
    return formatLines(fields, "{", "}");
  }
  const items = value.map((item) => formatJson(item, inner));
  return value.some((item) => typeof item === "object")
    ? formatLines(items, "[", "]")
    : `[${items.join(", ")}]`;
}
