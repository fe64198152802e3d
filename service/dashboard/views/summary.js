// The summary table, whose checkboxes select the elements to plot.

import { setChildren, h, createTable } from "../dom.js";
import { formatFixed, formatNumber } from "../format.js";

const INITIAL_ROW_COUNT = 10;
const HEADINGS = {
  Mean: "The posterior mean",
  SD: "The posterior standard deviation",
  "5%": "The lower end of the central 90% interval",
  Median: "Half the probability lies on each side",
  "95%": "The upper end of the central 90% interval",
  MCSE: "The error of the mean that comes from having finitely many draws",
  "Bulk ESS": "How many independent draws would fix the centre as well",
  "Tail ESS": "How many independent draws would fix the interval's ends as well",
  "R-hat": "Near 1 when the chains agree",
};

export class SummaryTable {
  #rows = [];
  #thresholds = {};
  #shownCount = INITIAL_ROW_COUNT;
  #body = h("div");
  #filter = h("input", { type: "search", placeholder: "Filter by name", ariaLabel: "Filter by name" });

  constructor(gallery) {
    this.gallery = gallery;
    this.#filter.oninput = () => this.#render();
    const note = h("p.note", "Tick the elements to plot.");
    this.element = h(
      "section.card.summary",
      h("div.row", h("div", h("h2", "Summary"), note), this.#filter),
      this.#body,
    );
  }

  /** Renders `rows`, highlighting each cell that exceeds the threshold of one of `warnings`. */
  update(rows, warnings) {
    this.#rows = rows;
    this.#thresholds = Object.fromEntries(warnings.map(({ code, threshold }) => [code, threshold]));
    this.#render();
  }

  #render() {
    const filterText = this.#filter.value.toLowerCase();
    const rows = this.#rows.filter((row) => row.variable.toLowerCase().includes(filterText));
    const headings = Object.entries(HEADINGS).map(([text, title]) => h("th.number", { title }, text));
    const onclick = () => {
      this.#shownCount *= 4;
      this.#render();
    };
    const hiddenCount = rows.length - this.#shownCount;
    setChildren(
      this.#body,
      createTable(
        ["Variable", ...headings],
        rows.slice(0, this.#shownCount).map((row) => this.#renderRow(row)),
      ),
      hiddenCount > 0 && h("button.more", { onclick }, `Show more (${formatFixed(hiddenCount, 0)} left)`),
      !rows.length && h("p.empty", "No variable matches."),
    );
  }

  #renderRow(row) {
    const { gallery } = this;
    const onchange = ({ target }) => {
      const others = gallery.names.filter((name) => name !== row.variable);
      gallery.updateSelection({ names: target.checked ? [...others, row.variable] : others });
    };
    const checkbox = h("input", {
      type: "checkbox",
      checked: gallery.names.includes(row.variable),
      onchange,
    });
    const renderCell = (text, exceedsThreshold) => h(exceedsThreshold ? "td.number.bad" : "td.number", text);
    return h(
      "tr",
      h("th", { scope: "row" }, h("label", checkbox, row.variable)),
      [row.mean, row.sd, row.lower, row.median, row.upper].map((value) =>
        renderCell(formatNumber(value, row.sd)),
      ),
      renderCell(formatNumber(row.mcse_mean, 10 * row.mcse_mean)),
      [row.ess_bulk, row.ess_tail].map((ess) =>
        renderCell(formatFixed(ess, 0), ess && ess < this.#thresholds.low_ess),
      ),
      renderCell(formatFixed(row.r_hat, 3), row.r_hat >= this.#thresholds.high_r_hat),
    );
  }
}
