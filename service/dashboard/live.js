// Live updates of a page, until its `signal` aborts on navigation.

import { hasEnded } from "./api.js";

const MIN_POLL_INTERVAL_MS = 2000;
// The server computes a running job's results on request, so slow requests are repeated less often.
const IDLE_TO_BUSY_RATIO = 4;

export function subscribeToJob(routes, signal, onJob, onRejected) {
  const events = new EventSource(routes.getUrl("events"));
  signal.addEventListener("abort", () => events.close());
  events.onmessage = ({ data }) => {
    const job = JSON.parse(data);
    if (hasEnded(job)) events.close();
    onJob(job);
  };
  // The browser reconnects by itself unless it received an error status, as it does while Redis restarts.
  events.onerror = async () => {
    if (events.readyState !== EventSource.CLOSED) return;
    const requestError = await routes.get().then(
      () => null,
      (error) => error,
    );
    if (requestError?.status < 500) onRejected(requestError);
    else
      setTimeout(
        () => signal.aborted || subscribeToJob(routes, signal, onJob, onRejected),
        MIN_POLL_INTERVAL_MS,
      );
  };
}

/**
 * Calls `refresh` repeatedly until it returns true. Returns a function that triggers the next call at once.
 */
export function pollUntilDone(signal, refresh) {
  let wake = () => {};
  (async () => {
    while (!signal.aborted) {
      const startedAt = performance.now();
      const woken = new Promise((resolve) => (wake = resolve));
      if (!document.hidden && (await refresh())) return;
      const delay = Math.max(MIN_POLL_INTERVAL_MS, IDLE_TO_BUSY_RATIO * (performance.now() - startedAt));
      await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, delay))]);
    }
  })();
  return () => wake();
}
