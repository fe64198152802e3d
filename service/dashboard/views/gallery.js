// The plots of a sampling job: a tab for each plot type, and a figure for each selected element.

import { withQuery } from "../api.js";
import { renderFailure, setChildren, h } from "../dom.js";
import { PLOTS } from "../plots/index.js";
import { createFigure } from "./figure.js";
import { hasPrior, getOrSubmitPriorJob } from "./prior.js";

export class Gallery {
  #figures = [];
  #tabs = h("div.tabs", { role: "tablist" });
  #hint = h("p.note");
  #grid = h("div.figures");
  #generation = 0;
  #prior;

  constructor(routes, job, spec, { query, signal }) {
    Object.assign(this, { routes, job, spec });
    this.availablePlots = [...PLOTS].filter(([name, { tab }]) => tab && (name !== "prior" || hasPrior(spec)));
    this.plot = (this.availablePlots.find(([name]) => name === query.get("plot")) ??
      this.availablePlots[0])[0];
    this.names = query.getAll("var");
    this.element = h("section.card.gallery", this.#tabs, this.#hint, this.#grid);
    signal.addEventListener("abort", () => this.#clear());
  }

  /** Applies the selected plot or element names, records them in the URL, and rebuilds the figures. */
  updateSelection(selection) {
    Object.assign(this, selection);
    history.replaceState(null, "", withQuery(`#/jobs/${this.job.id}`, { plot: this.plot, var: this.names }));
    return this.#rebuild();
  }

  refresh() {
    return this.#generation ? Promise.all(this.#figures.map((figure) => figure.refresh())) : this.#rebuild();
  }

  async #rebuild() {
    const generation = this.#clear();
    const { hint, groupNames } = PLOTS.get(this.plot);
    setChildren(
      this.#tabs,
      this.availablePlots.map(([plot, { tab }]) => {
        const onclick = () => this.updateSelection({ plot });
        return h("button", { role: "tab", ariaSelected: plot === this.plot, onclick }, tab);
      }),
    );
    setChildren(this.#hint, hint);
    let prior = null;
    if (this.plot === "prior") {
      setChildren(this.#grid, h("p.empty", "Sampling the prior…"));
      prior = await (this.#prior ??= getOrSubmitPriorJob(this.job, this.spec)).catch((error) => error);
      if (prior instanceof Error) this.#prior = null;
      if (generation !== this.#generation) return;
      if (prior instanceof Error) return setChildren(this.#grid, renderFailure(prior));
    }
    this.#figures = groupNames(this.names).map((names) => createFigure(this.routes, this.plot, names, prior));
    const placeholder = h("p.empty", "Choose more elements in the summary to see this plot.");
    setChildren(
      this.#grid,
      this.#figures.length ? this.#figures.map((figure) => figure.element) : placeholder,
    );
    await this.refresh();
  }

  #clear() {
    this.#figures.splice(0).forEach((figure) => figure.dispose());
    return ++this.#generation;
  }
}
