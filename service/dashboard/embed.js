// The embed page: one plot, refreshed until its job ends.

import { hasEnded, JobRoutes } from "./api.js";
import { setChildren, h } from "./dom.js";
import { pollUntilDone } from "./live.js";
import { drawPlot } from "./plots/chart.js";
import { PLOTS } from "./plots/index.js";

const query = new URLSearchParams(location.search);
const routes = new JobRoutes(query.get("job"), query.get("token"));
const prior = query.has("prior") ? new JobRoutes(query.get("prior"), query.get("prior_token")) : null;
const canvas = h("div.canvas");

pollUntilDone(new AbortController().signal, async () => {
  let job;
  try {
    const plot = PLOTS.get(query.get("plot"));
    if (!plot) throw new RangeError(`The plots are: ${[...PLOTS.keys()].join(", ")}.`);
    job = await routes.get();
    const figure = await plot.buildFigure(routes, query.getAll("var"), prior);
    document.title = figure.title;
    if (!canvas.isConnected) setChildren(document.body, h("h3", figure.title), canvas);
    await drawPlot(canvas, figure);
    return hasEnded(job);
  } catch (error) {
    setChildren(document.body, h("p.empty", error.message));
    return error.status === 409 ? hasEnded(job) : error.status < 500 || error instanceof RangeError;
  }
});
