// Plots of the posterior: density, prior against posterior, and intervals.

import { createAxis, COLORS, getColumn, escapeHtml } from "./chart.js";

// Histograms cover a central interval, because a few outliers would compress all other draws into one bin.
const POSTERIOR_PROBABILITY = 0.998;
const PRIOR_PROBABILITY = 0.98;
// The prior's histogram extends at most this many posterior widths to either side.
const PRIOR_MARGIN_WIDTHS = 2;
const MAX_PRIOR_R_HAT = 1.1;

async function fetchSummaryRow(routes, name, prob) {
  const [row] = await routes.get("summary", { var: name, prob });
  return row;
}

async function fetchHistogramSeries(routes, name, range, label, color) {
  const rows = await routes.get("histogram", { var: name, ...range });
  return {
    type: "bar",
    name: label,
    x: rows.map((row) => row.left / 2 + row.right / 2),
    y: getColumn(rows, "density"),
    width: rows.map((row) => row.right - row.left),
    marker: { color, opacity: 0.7, line: { color: "#fff", width: 0.5 } },
  };
}

export async function buildDensityFigure(routes, [name]) {
  const { lower, upper } = await fetchSummaryRow(routes, name, POSTERIOR_PROBABILITY);
  const data = [await fetchHistogramSeries(routes, name, { lower, upper }, "posterior", COLORS[0])];
  return { title: name, data, layout: { yaxis: createAxis("density") } };
}

export async function buildPriorFigure(routes, [name], priorRoutes) {
  if (!priorRoutes)
    throw new RangeError("This plot needs `prior`, the id of a job that sampled the priors alone.");
  const [posterior, prior] = await Promise.all([
    fetchSummaryRow(routes, name, POSTERIOR_PROBABILITY),
    fetchSummaryRow(priorRoutes, name, PRIOR_PROBABILITY),
  ]);
  const data = [
    await fetchHistogramSeries(
      routes,
      name,
      { lower: posterior.lower, upper: posterior.upper },
      "posterior",
      COLORS[0],
    ),
  ];
  const layout = { barmode: "overlay", showlegend: true, yaxis: createAxis("density") };
  if (prior.sd !== 0 && !(prior.r_hat && prior.r_hat < MAX_PRIOR_R_HAT)) {
    return { title: `${name} (its prior cannot be sampled, and may be flat)`, data, layout };
  }
  const margin = PRIOR_MARGIN_WIDTHS * (posterior.upper - posterior.lower) || Infinity;
  const lower = Math.max(Math.min(prior.lower, posterior.lower), posterior.lower - margin);
  const upper = Math.min(Math.max(prior.upper, posterior.upper), posterior.upper + margin);
  data.unshift(await fetchHistogramSeries(priorRoutes, name, { lower, upper, bins: 30 }, "prior", COLORS[1]));
  return { title: name, data, layout };
}

export async function buildIntervalFigure(routes, names) {
  const [wide, narrow] = await Promise.all(
    [0.9, 0.5].map((prob) => routes.get("summary", { var: names, prob })),
  );
  const color = COLORS[0];
  const createIntervalSeries = (rows, name, width) => ({
    name,
    x: rows.flatMap((row) => [row.lower, row.upper, null]),
    y: rows.flatMap((row, index) => [index, index, null]),
    mode: "lines+markers",
    marker: { color, size: width },
    line: { color, width },
    hoverinfo: "x+name",
  });
  const medians = {
    name: "median",
    x: getColumn(wide, "median"),
    y: [...wide.keys()],
    mode: "markers",
    marker: { color: "#fff", size: 9, line: { color, width: 2 } },
    hoverinfo: "x+name",
  };
  const yaxis = {
    tickvals: medians.y,
    ticktext: wide.map((row) => escapeHtml(row.variable)),
    range: [wide.length - 0.5, -0.5],
  };
  const data = [createIntervalSeries(wide, "90%", 1.5), createIntervalSeries(narrow, "50%", 6), medians];
  return { title: "Central intervals", data, layout: { yaxis } };
}
