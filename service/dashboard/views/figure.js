// A figure: one plot with its caption and embed link.

import { withQuery } from "../api.js";
import { setChildren, h } from "../dom.js";
import { disposePlot, drawPlot } from "../plots/chart.js";
import { PLOTS } from "../plots/index.js";

export function createFigure(routes, plot, names, prior) {
  const query = {
    job: routes.id,
    plot,
    var: names,
    token: routes.token,
    prior: prior?.id,
    prior_token: prior?.token,
  };
  const link = h(
    "a",
    { href: withQuery("embed", query), target: "_blank", title: "This plot alone, for a frame" },
    "Embed",
  );
  const [title, canvas, errorMessage] = [
    h("h3", names.join(", ")),
    h("div.canvas"),
    h("p.empty", { hidden: true }),
  ];
  if (plot === "interval") canvas.style.height = `${Math.max(200, 90 + 28 * names.length)}px`;
  return {
    element: h(`figure.${plot}`, h("figcaption", title, link), canvas, errorMessage),
    dispose: () => disposePlot(canvas),
    async refresh() {
      try {
        const figure = await PLOTS.get(plot).buildFigure(routes, names, prior);
        setChildren(title, figure.title);
        [canvas.hidden, errorMessage.hidden] = [false, true];
        await drawPlot(canvas, figure);
      } catch (error) {
        [canvas.hidden, errorMessage.hidden] = [true, false];
        setChildren(errorMessage, error.message);
      }
    },
  };
}
