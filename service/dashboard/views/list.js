// The job list, newest first.

import { hasEnded, listJobs, withQuery } from "../api.js";
import { renderFailure, setChildren, h, createSelect, createTable } from "../dom.js";
import { pollUntilDone } from "../live.js";
import { getJobName, formatTimestamp, formatRunTime, toSentenceCase } from "../format.js";
import { renderBadge, renderLabels, formatPhase } from "./status.js";

const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];

export async function showList({ root, query, signal }) {
  const filter = { status: query.get("status"), label: query.get("label") };
  const fetchPage = () => listJobs({ ...filter, cursor: query.get("cursor") });
  const [body, errors] = [h("section.card.jobs"), h("div")];
  let renderedJson;
  function renderPage(page) {
    // Rendering an unchanged page would only lose the focus and the selection.
    if (renderedJson === (renderedJson = JSON.stringify(page))) return;
    const nextPageLink =
      page.next &&
      h("a.button.more", { href: withQuery("#/", { ...filter, cursor: page.next }) }, "Older jobs");
    const headings = ["Job", "Status", h("th.optional", "Created"), h("th.number", "Run time")];
    setChildren(
      body,
      page.jobs.length
        ? [createTable(headings, page.jobs.map(renderJobRow)), nextPageLink]
        : renderEmptyState(query),
    );
  }
  renderPage(await fetchPage());

  const onchange = () =>
    (location.hash = withQuery("#/", { status: status.value || null, label: label.value || null }));
  const statuses = [["", "Any status"], ...STATUSES.map((name) => [name, toSentenceCase(name)])];
  const status = createSelect(statuses, filter.status, { onchange, ariaLabel: "Status" });
  const label = h("input", {
    type: "search",
    value: filter.label,
    placeholder: "label=value",
    ariaLabel: "Label",
    onchange,
  });
  setChildren(root, h("div.row", h("h1", "Jobs"), h("div.buttons", status, label)), errors, body);
  pollUntilDone(signal, async () => {
    const error = await fetchPage().then(renderPage, (caught) => caught);
    setChildren(errors, error && renderFailure(error));
  });
}

function renderJobRow(job) {
  return h(
    "tr",
    h("th", { scope: "row" }, h("a", { href: `#/jobs/${job.id}` }, getJobName(job)), renderLabels(job)),
    h("td", renderBadge(job), !hasEnded(job) && h("span.note.optional", formatPhase(job))),
    h("td.optional", formatTimestamp(job.created_at)),
    h("td.number", formatRunTime(job)),
  );
}

function renderEmptyState(query) {
  if (query.size) return h("p.empty", "No job matches.");
  return h(
    "div.empty",
    h("p", "There are no jobs yet."),
    h("a.button.primary", { href: "#/new" }, "Run an example"),
  );
}
