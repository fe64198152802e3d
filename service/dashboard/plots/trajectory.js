// Plots of a `trajectory` job.

import { ALERT_COLOR, createAxis, COLORS, getColumn } from "./chart.js";

const MAX_MARKERS = 200;

function chooseMode(rows) {
  return rows.length > MAX_MARKERS ? "lines" : "lines+markers";
}

export async function buildPhaseSpaceFigure(routes, [coordinate = "position[1]"]) {
  const rows = await routes.get("result");
  const momentum = coordinate.replace("position", "momentum");
  const getPoints = (pathRows) => ({ x: getColumn(pathRows, coordinate), y: getColumn(pathRows, momentum) });
  const data = [
    { name: "path", ...getPoints(rows), mode: chooseMode(rows), line: { color: COLORS[0], width: 1.5 } },
    {
      name: "start",
      ...getPoints(rows.slice(0, 1)),
      mode: "markers",
      marker: { color: ALERT_COLOR, size: 10 },
    },
  ];
  return {
    title: `Phase space of ${coordinate}`,
    data,
    layout: { xaxis: createAxis(coordinate), yaxis: createAxis(momentum) },
  };
}

export async function buildPathEnergyFigure(routes) {
  const rows = await routes.get("result");
  const data = ["energy", "potential", "kinetic"].map((name, index) => ({
    name,
    x: getColumn(rows, "step"),
    y: getColumn(rows, name),
    mode: chooseMode(rows),
    marker: { size: 4 },
    line: { color: COLORS[index], width: index ? 1 : 2.5 },
  }));
  return { title: "Energy along the path", data, layout: { xaxis: createAxis("step") } };
}
