// The results of a sampling job, refreshed while it runs.

import { hasEnded } from "../api.js";
import { createCard, renderFailure, setChildren, h } from "../dom.js";
import { pollUntilDone } from "../live.js";
import { Gallery } from "./gallery.js";
import { SummaryTable } from "./summary.js";
import { renderVerdict } from "./verdict.js";

const DEFAULT_PLOTTED_COUNT = 4;
const DOWNLOADS = [
  ["CSV", "samples", "csv"],
  ["Parquet", "samples", "parquet"],
  ["netCDF for ArviZ", "samples", "netcdf"],
  ["JSON", "samples", "json"],
  ["Summary as CSV", "summary", "csv"],
];

export function createDownloadLink(routes, text, route, format) {
  const name = `${routes.id}-${route}.${format ?? "json"}`;
  return h("a.button", { href: routes.getUrl(route, { format }), download: name }, text);
}

/**
 * Shows the results in `root`. `getJob` returns the current job. Returns a function that triggers a refresh.
 */
export function showDraws(root, routes, getJob, spec, page) {
  const gallery = new Gallery(routes, getJob(), spec, page);
  const summary = new SummaryTable(gallery);
  const verdictContainer = h("div");
  const downloads = createCard(
    "Downloads",
    h(
      "div.buttons",
      DOWNLOADS.map((download) => createDownloadLink(routes, ...download)),
    ),
  );

  return pollUntilDone(page.signal, async () => {
    const job = getJob();
    try {
      const [rows, diagnostics] = await Promise.all([routes.get("summary"), routes.get("diagnostics")]);
      if (!verdictContainer.isConnected) {
        setChildren(root, verdictContainer, summary.element, gallery.element, downloads);
        if (!gallery.names.length)
          gallery.names = rows.slice(0, DEFAULT_PLOTTED_COUNT).map((row) => row.variable);
      }
      setChildren(verdictContainer, renderVerdict(job, diagnostics));
      summary.update(rows, diagnostics.warnings);
      await gallery.refresh();
      return hasEnded(job);
    } catch (error) {
      if (error.status !== 409)
        setChildren(verdictContainer.isConnected ? verdictContainer : root, renderFailure(error));
      else
        setChildren(
          root,
          !job.error && h("p.empty", hasEnded(job) ? error.message : "Results appear with the first draws."),
        );
      return error.status < 500 && hasEnded(job);
    }
  });
}
