// The convergence verdict and its warnings.

import { createDescriptionList, h } from "../dom.js";
import { formatFixed, toSentenceCase } from "../format.js";

const TITLES = {
  high_r_hat: "The chains disagree",
  low_ess: "Too few effective draws",
  separated_chains: "The chains are in separate regions",
  heavy_tail: "A mean is unreliable",
  insufficient_precision: "The posterior is too narrow for double precision",
  low_bfmi: "Low BFMI: slow to explore the tails",
  max_tree_depth: "Trajectories hit the maximum tree depth",
  ess_target_missed: "The target ESS was not reached",
  improper_posterior: "The posterior may be improper",
};

function describeVerdict(job, { converged }) {
  if (job.status !== "succeeded") return ["partial", "Partial results", "These are the draws stored so far."];
  if (converged) return ["good", "Converged", "The chains agree, and there are enough draws to rely on."];
  return ["warn", "Not converged", "Do not rely on these results yet. Start with the first warning."];
}

/** Renders the backtick-quoted parts of `message` as code. */
function renderInlineCode(message) {
  return message.split("`").map((text, index) => (index % 2 ? h("code", text) : text));
}

export function renderWarnings(warnings) {
  const renderWarning = ({ code, message }) =>
    h("li", h("strong", TITLES[code] ?? toSentenceCase(code)), h("p", renderInlineCode(message)));
  return warnings.length > 0 && h("ol.warnings", warnings.map(renderWarning));
}

export function renderVerdict(job, diagnostics) {
  const [statusClass, title, description] = describeVerdict(job, diagnostics);
  const {
    chains,
    variables,
    acceptance_rate: acceptance,
    transitions_per_draw: transitionCount,
  } = diagnostics;
  const findExtreme = (reducer, ...fields) => {
    const values = variables
      .flatMap((row) => fields.map((field) => row[field]))
      .filter((value) => value !== null);
    return values.length ? values.reduce((one, other) => reducer(one, other)) : null;
  };
  const statistics = createDescriptionList({
    Draws: `${chains.length} × ${formatFixed(chains[0].draws, 0)}`,
    "Highest R-hat": formatFixed(findExtreme(Math.max, "r_hat"), 3),
    "Lowest ESS": formatFixed(findExtreme(Math.min, "ess_bulk", "ess_tail"), 0),
    Divergences: formatFixed(
      chains.reduce((sum, chain) => sum + chain.divergences, 0),
      0,
    ),
    "Transitions per draw": transitionCount > 1 ? transitionCount : null,
    Restarts: chains.reduce((sum, chain) => sum + (chain.restarts ?? 0), 0) || null,
    Acceptance: acceptance === null ? null : `${formatFixed(100 * acceptance, 0)}%`,
  });
  const header = h("div.row", h("div", h("h2", title), h("p.note", description)), statistics);
  return h(`section.card.verdict.${statusClass}`, header, renderWarnings(diagnostics.warnings));
}
