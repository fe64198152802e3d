// Client for the public API. Paths are relative, so that the pages also work behind a proxy's path prefix.

const KEY_STORAGE_NAME = "sledge-key";

export class ApiError extends Error {
  constructor(problem) {
    super(problem.detail);
    this.status = problem.status;
    this.errors = problem.errors ?? [];
  }
}

let apiKey = null;

/**
 * Stores the API key for the lifetime of the tab. An embedded plot never calls this, so it never has the key.
 */
export function setApiKey(entered = sessionStorage.getItem(KEY_STORAGE_NAME)) {
  apiKey = entered;
  if (apiKey) sessionStorage.setItem(KEY_STORAGE_NAME, apiKey);
}

/** Appends `query` to `path`. An array becomes a repeated parameter, and null values are omitted. */
export function withQuery(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value].flat().map((item) => [name, item]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value != null)).toString();
  return text ? `${path}?${text}` : path;
}

export async function request(path, { headers = {}, ...options } = {}) {
  if (apiKey) headers.Authorization = `Bearer ${apiKey}`;
  const response = await fetch(path, { headers, ...options }).catch(() => {
    throw new Error("The service does not respond.");
  });
  if (response.status === 204) return null;
  if (response.ok) return response.json();
  const fallbackProblem = {
    status: response.status,
    detail: `The service returned status ${response.status}.`,
  };
  throw new ApiError(await response.json().catch(() => fallbackProblem));
}

export function listJobs(query) {
  return request(withQuery("v1/jobs", query));
}

export function submitJob(spec) {
  return request("v1/jobs", { method: "POST", body: JSON.stringify(spec) });
}

export async function uploadTable(file) {
  return (await request("v1/datasets", { method: "POST", body: file })).id;
}

export function hasEnded(job) {
  return job.finished_at !== null;
}

/**
 * The routes of one job. Its read-only token authenticates links, frames and event streams, which send no
 * header.
 */
export class JobRoutes {
  constructor(id, token = null) {
    this.id = id;
    this.token = token;
  }

  static async open(id) {
    const routes = new JobRoutes(id);
    if (apiKey) routes.token = (await routes.get("token")).token;
    return routes;
  }

  getPath(route) {
    return `v1/jobs/${encodeURIComponent(this.id)}${route ? `/${route}` : ""}`;
  }

  getUrl(route, query) {
    return withQuery(this.getPath(route), { ...query, token: this.token });
  }

  get(route, query) {
    return request(apiKey ? withQuery(this.getPath(route), query) : this.getUrl(route, query));
  }

  async waitUntilEnded() {
    for (;;) {
      const job = await request(this.getUrl(), { headers: { Prefer: "wait=30" } });
      if (hasEnded(job)) return job;
    }
  }

  cancel() {
    return request(this.getPath("cancel"), { method: "POST" });
  }

  delete() {
    return request(this.getPath(), { method: "DELETE" });
  }
}
