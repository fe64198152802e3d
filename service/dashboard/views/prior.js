// The prior of a compact model is sampled by a second job: the model without its likelihood, identified by a
// label.

import { JobRoutes, listJobs, submitJob } from "../api.js";
import { getJobName } from "../format.js";

const LABEL = "prior_of";
const DRAWS = 4000;

export function hasPrior({ model }) {
  return (
    Boolean(model.priors) && (Object.keys(model.likelihood ?? {}).length > 0 || Boolean(model.log_density))
  );
}

export async function listPriorJobs(job) {
  return (await listJobs({ label: `${LABEL}=${job.id}` })).jobs;
}

export async function getOrSubmitPriorJob(
  job,
  { model: { priors, derived }, data, dataset, dataset_copy, levels, seed },
) {
  const labels = { [LABEL]: job.id };
  const spec = {
    model: { priors, derived },
    data,
    dataset,
    dataset_copy,
    levels,
    seed,
    draws: DRAWS,
    labels,
  };
  const existing = (await listPriorJobs(job)).find((priorJob) => priorJob.status !== "cancelled");
  const { id } =
    existing ?? (await submitJob({ ...spec, name: `Prior of ${getJobName(job).slice(0, 100)}` }));
  const routes = await JobRoutes.open(id);
  const { error } = await routes.waitUntilEnded();
  if (error) throw new Error(`The prior could not be sampled. ${error.detail}`);
  return routes;
}
