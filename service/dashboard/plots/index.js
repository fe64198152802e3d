// The registry of plots, keyed by their names in URLs. `groupNames` splits the selected elements into
// figures.

import {
  buildAutocorrelationFigure,
  buildEnergyFigure,
  buildPairFigure,
  buildTraceFigure,
} from "./chains.js";
import { buildDensityFigure, buildIntervalFigure, buildPriorFigure } from "./posterior.js";
import { buildPathEnergyFigure, buildPhaseSpaceFigure } from "./trajectory.js";

const MAX_PAIRED_ELEMENTS = 4;

const groupSingly = (names) => names.map((name) => [name]);
const groupTogether = (names) => (names.length ? [names] : []);
const groupNone = () => [[]];
const groupPairs = (names) =>
  names.slice(0, MAX_PAIRED_ELEMENTS).flatMap((y, count) => names.slice(0, count).map((x) => [x, y]));

export const PLOTS = new Map(
  Object.entries({
    trace: {
      tab: "Trace",
      buildFigure: buildTraceFigure,
      groupNames: groupSingly,
      hint: "Well-mixed chains overlap in one level band. Trends, flat stretches and separated chains indicate non-convergence.",
    },
    density: {
      tab: "Density",
      buildFigure: buildDensityFigure,
      groupNames: groupSingly,
      hint: "Taller bars are more probable values. The outermost 0.1% on each side is not shown.",
    },
    prior: {
      tab: "Prior",
      buildFigure: buildPriorFigure,
      groupNames: groupSingly,
      hint: "The difference between the two is what the data contribute. The prior comes from a second job, without the likelihood.",
    },
    interval: {
      tab: "Intervals",
      buildFigure: buildIntervalFigure,
      groupNames: groupTogether,
      hint: "Each value lies on its thin line with probability 90%, and on its thick line with 50%.",
    },
    autocorrelation: {
      tab: "Autocorrelation",
      buildFigure: buildAutocorrelationFigure,
      groupNames: groupSingly,
      hint: "The sooner the lines fall to zero, the higher the effective sample size.",
    },
    pair: {
      tab: "Pairs",
      buildFigure: buildPairFigure,
      groupNames: groupPairs,
      hint: `Each pair of the first ${MAX_PAIRED_ELEMENTS} chosen. Red crosses are divergences: they cluster where the integrator is unstable.`,
    },
    energy: {
      tab: "Energy",
      buildFigure: buildEnergyFigure,
      groupNames: groupNone,
      hint: "The two shapes should match. If the changes are much narrower, the sampler is slow to reach the tails.",
    },
    phase_space: { buildFigure: buildPhaseSpaceFigure },
    path_energy: { buildFigure: buildPathEnergyFigure },
  }),
);
