// The result of a job whose kind is not `sample`.

import { createCard, setChildren, h, createTable } from "../dom.js";
import { formatNumber } from "../format.js";
import { createDownloadLink } from "./draws.js";
import { createFigure } from "./figure.js";
import { renderWarnings } from "./verdict.js";

const MAX_ROWS = 200;
const MAX_PHASE_PLOTS = 3;

function renderTruncatedTable(headings, rows) {
  const omittedCount = rows.length - MAX_ROWS;
  const renderRow = (row) =>
    h(
      "tr",
      row.map((value) => h("td", formatNumber(value))),
    );
  return [
    createTable(headings, rows.slice(0, MAX_ROWS).map(renderRow)),
    omittedCount > 0 && h("p.note", `The download has ${omittedCount} more rows.`),
  ];
}

/** Flattens nested arrays into [element name, value] pairs. */
function flattenElements(values, labels = {}) {
  function flatten(name, value, index) {
    if (!Array.isArray(value)) return [[index.length ? `${name}[${index}]` : name, value]];
    const axis = labels[name]?.[index.length];
    return value.flatMap((item, offset) => flatten(name, item, [...index, axis?.[offset] ?? offset + 1]));
  }
  return Object.entries(values).flatMap(([name, value]) => flatten(name, value, []));
}

const RENDERERS = {
  optimize: ({ values, labels, log_density, gradient_vanishes, undetermined }) => {
    const note = h(
      "p.note",
      `The log density is ${formatNumber(log_density)}.`,
      !gradient_vanishes &&
        " The gradient is not zero here: this is a boundary or a non-differentiable point, or the optimizer stalled.",
      undetermined.length > 0 && ` Other values of ${undetermined.join(", ")} are as good.`,
    );
    return createCard(
      "Maximum",
      note,
      renderTruncatedTable(["Variable", "Value"], flattenElements(values, labels)),
    );
  },

  evaluate: (points) => {
    const rows = points.flatMap(({ log_density, gradient }, offset) => {
      const partials = flattenElements(gradient ?? {});
      return (partials.length ? partials : [[null, null]]).map((partial) => [
        offset + 1,
        log_density,
        ...partial,
      ]);
    });
    return createCard(
      "Evaluations",
      renderTruncatedTable(["Point", "Log density", "Parameter", "Gradient"], rows),
    );
  },

  markov_chain: ({ frequencies, stationary, warnings }) => {
    const rows = frequencies.map((frequency, state) => [state + 1, frequency, stationary?.[state]]);
    return createCard(
      "States",
      renderWarnings(warnings),
      renderTruncatedTable(["State", "Share of the path", "Stationary probability"], rows),
    );
  },
};

export async function showResult(root, routes, job, signal) {
  const result = await routes.get("result");
  const downloads = createCard("Downloads", h("div.buttons", createDownloadLink(routes, "JSON", "result")));
  if (job.kind !== "trajectory") return setChildren(root, RENDERERS[job.kind](result), downloads);

  const positions = Object.keys(result[0])
    .filter((name) => name.startsWith("position"))
    .slice(0, MAX_PHASE_PLOTS);
  const figures = [
    ...positions.map((name) => createFigure(routes, "phase_space", [name])),
    createFigure(routes, "path_energy", []),
  ];
  signal.addEventListener("abort", () => figures.forEach((figure) => figure.dispose()));
  const note = h("p.note", "An exact path would keep its energy. A drift is the integrator's error.");
  setChildren(
    root,
    createCard(
      "Trajectory",
      note,
      h(
        "div.figures",
        figures.map((figure) => figure.element),
      ),
    ),
    downloads,
  );
  await Promise.all(figures.map((figure) => figure.refresh()));
}
