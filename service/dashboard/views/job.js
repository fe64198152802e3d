// The job page: progress while the job runs, then its results.

import { hasEnded, JobRoutes } from "../api.js";
import {
  createActionButton,
  createCard,
  createDescriptionList,
  renderFailure,
  setChildren,
  h,
} from "../dom.js";
import { subscribeToJob } from "../live.js";
import { formatDuration, getJobName, formatTimestamp, formatJson, formatRunTime } from "../format.js";
import { showDraws } from "./draws.js";
import { listPriorJobs } from "./prior.js";
import { showResult } from "./result.js";
import { renderBadge, renderErrorDetail, renderLabels, formatPhase } from "./status.js";

const MAX_SPEC_CHARACTERS = 20_000;

export async function showJob(page) {
  const { root, signal } = page;
  const routes = await JobRoutes.open(page.id);
  let [job, spec] = await Promise.all([routes.get(), routes.get("spec")]);
  const [heading, errors, state, results, timings] = [h("div"), h("div"), h("div"), h("div.stack"), h("div")];
  const cancel = createActionButton("button", "Cancel", errors, () => routes.cancel());
  const copyLink = h("a.button", { href: `#/new?from=${job.id}` }, "Edit a copy");
  const remove = createActionButton("button.danger", "Delete", errors, () => deleteJob(job));
  const header = h("div.row", heading, h("div.buttons", cancel, copyLink, remove));
  const printed = h("div");
  setChildren(root, header, errors, state, results, printed, renderDetails(spec, timings));
  document.title = `${getJobName(job)} · Sledge`;

  const refreshDraws = job.kind === "sample" ? showDraws(results, routes, () => job, spec, page) : null;
  function renderJob(latest) {
    job = latest;
    cancel.hidden = hasEnded(job);
    const metadata = [
      formatTimestamp(job.created_at),
      spec.sampler?.method ?? job.kind,
      `seed ${job.seed}`,
      formatRunTime(job),
    ];
    setChildren(
      heading,
      h("h1", getJobName(job), renderBadge(job)),
      h("p.note", metadata.filter(Boolean).join(" · "), renderLabels(job)),
    );
    setChildren(state, renderState(job));
    setChildren(
      timings,
      createDescriptionList(
        Object.fromEntries(Object.entries(job.timings).map(([name, time]) => [name, formatDuration(time)])),
      ),
    );
    if (hasEnded(job)) showFinalResults().catch((error) => setChildren(errors, renderFailure(error)));
  }
  async function showFinalResults() {
    if (refreshDraws) refreshDraws();
    else if (job.status === "succeeded") await showResult(results, routes, job, signal);
    const { lines } = await routes.get("printed");
    setChildren(printed, lines.length > 0 && createCard("Printed", h("pre", lines.join("\n"))));
  }
  renderJob(job);
  if (!hasEnded(job))
    subscribeToJob(routes, signal, renderJob, (error) => setChildren(root, renderFailure(error)));
}

function renderState(job) {
  if (job.error) {
    const errorDetails = job.error.errors.length ? job.error.errors : [job.error];
    return createCard("The job failed", errorDetails.map(renderErrorDetail));
  }
  return (
    !hasEnded(job) &&
    h("section.card", h("p", formatPhase(job)), h("progress", { value: job.progress.fraction }))
  );
}

function renderDetails({ model, ...rest }, timings) {
  const renderTruncated = (text) =>
    h("pre", text.length > MAX_SPEC_CHARACTERS ? `${text.slice(0, MAX_SPEC_CHARACTERS)}…` : text);
  const program = model ? renderTruncated(model.stan ?? formatJson(model)) : null;
  return h(
    "details.card",
    h("summary", "Model, settings and timings"),
    timings,
    program,
    renderTruncated(formatJson(rest)),
  );
}

async function deleteJob(job) {
  if (!confirm(`Delete “${getJobName(job)}” and its results?`)) return;
  for (const { id } of [...(await listPriorJobs(job)), job]) await new JobRoutes(id).delete();
  location.hash = "#/";
}
