// Plots of chain behavior: trace, autocorrelation, pairs and energy.

import { ALERT_COLOR, createAxis, createChainSeries, CHAINS_LEGEND, COLORS, getColumn } from "./chart.js";

const TRACE_POINTS = 400;
const PAIR_POINTS = 1000;
const ENERGY_DRAWS = 5000;

export async function buildTraceFigure(routes, [name]) {
  const rows = await routes.get("trace", { var: name, max_points: TRACE_POINTS });
  const data = createChainSeries(rows, (chainRows, color) => ({
    x: getColumn(chainRows, "draw"),
    y: getColumn(chainRows, "value"),
    mode: "lines",
    line: { color, width: 1 },
    opacity: 0.75,
  }));
  return { title: name, data, layout: { legend: CHAINS_LEGEND, xaxis: createAxis("draw") } };
}

export async function buildAutocorrelationFigure(routes, [name]) {
  const data = createChainSeries(await routes.get("autocorrelation", { var: name }), (chainRows, color) => ({
    x: getColumn(chainRows, "lag"),
    y: getColumn(chainRows, "value"),
    mode: "lines",
    line: { color, width: 1.5 },
  }));
  const yaxis = { zeroline: true, zerolinecolor: "#9aa4b5", autorangeoptions: { include: [-0.2, 1.05] } };
  return { title: name, data, layout: { legend: CHAINS_LEGEND, xaxis: createAxis("lag"), yaxis } };
}

export async function buildPairFigure(routes, [x, y]) {
  const rows = await routes.get("pairs", { x, y, max_points: PAIR_POINTS });
  const createScatterSeries = (chainRows, marker) => ({
    x: getColumn(chainRows, "x"),
    y: getColumn(chainRows, "y"),
    mode: "markers",
    marker,
  });
  const data = createChainSeries(rows, (chainRows, color) =>
    createScatterSeries(chainRows, { color, size: 4, opacity: 0.45 }),
  );
  const divergent = rows.filter((row) => row.diverging);
  if (divergent.length)
    data.push({
      name: "divergent",
      ...createScatterSeries(divergent, { color: ALERT_COLOR, symbol: "x", size: 8 }),
    });
  return {
    title: `${y} against ${x}`,
    data,
    layout: { legend: CHAINS_LEGEND, xaxis: createAxis(x), yaxis: createAxis(y) },
  };
}

export async function buildEnergyFigure(routes) {
  const { sample_stats: statistics } = await routes.get("samples", { var: "lp__", stop: ENERGY_DRAWS });
  if (!statistics.energy) throw new RangeError("Only the Hamiltonian methods have an energy.");
  const chains = statistics.energy.map((chain) => chain.filter(Number.isFinite));
  const energies = chains.flat();
  const mean = energies.reduce((sum, value) => sum + value, 0) / energies.length;
  const changes = chains.flatMap((chain) => chain.slice(1).map((value, drawPlot) => value - chain[drawPlot]));
  const series = {
    "energy, less its mean": energies.map((value) => value - mean),
    "change between draws": changes,
  };
  const data = Object.entries(series).map(([name, x], index) => ({
    type: "histogram",
    histnorm: "probability density",
    name,
    x,
    nbinsx: 70,
    opacity: 0.55,
    marker: { color: COLORS[index] },
  }));
  return { title: "Energy", data, layout: { barmode: "overlay", yaxis: createAxis("density") } };
}
