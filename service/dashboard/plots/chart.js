// The only module that calls Plotly.

export const COLORS = [
  "#2456c8",
  "#e08a1e",
  "#1a9a78",
  "#b5489b",
  "#4fb0dc",
  "#7a6a2f",
  "#6a4fc8",
  "#5f6b7d",
];
export const ALERT_COLOR = "#d12c3b";

export const CHAINS_LEGEND = { title: { text: "chain", font: { size: 12 } }, itemsizing: "constant" };

const AXIS = {
  gridcolor: "#edf0f5",
  linecolor: "#d5dae3",
  zeroline: false,
  automargin: true,
  exponentformat: "e",
};
const CONFIG = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

let plotlyLoaded;

/** Escapes `text`. Plotly interprets some HTML in labels, so every name from a job must pass through this. */
export function escapeHtml(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

export function createAxis(title, settings) {
  return { title: { text: escapeHtml(title), standoff: 8, font: { size: 12 } }, ...settings };
}

/** Returns `field` of each row as a number. A non-finite draw, which arrives as a string, becomes a gap. */
export function getColumn(rows, field) {
  return rows.map((row) => (typeof row[field] === "string" ? null : Number(row[field] ?? NaN)));
}

/** Groups `rows` by chain, and returns one series for each chain, in that chain's color. */
export function createChainSeries(rows, createSeries) {
  return Array.from(
    Map.groupBy(rows, (row) => row.chain),
    ([chain, chainRows]) => ({
      name: String(chain),
      hovertemplate: "%{x}, %{y}<extra>chain %{fullData.name}</extra>",
      showlegend: chain < COLORS.length,
      ...createSeries(chainRows, COLORS[chain % COLORS.length]),
    }),
  );
}

export async function drawPlot(canvas, { data, layout }) {
  // Plotly is large, so it is loaded on first use.
  await (plotlyLoaded ??= new Promise((onload, onerror) => {
    const script = Object.assign(document.createElement("script"), { onload, onerror });
    script.src = "static/plotly/plotly.min.js";
    document.head.append(script);
  }));
  const fullLayout = {
    font: { family: getComputedStyle(canvas).fontFamily, size: 12, color: "#4a5568" },
    margin: { l: 10, r: 10, t: 28, b: 10 },
    modebar: { orientation: "v" },
    hoverlabel: { namelength: -1 },
    uirevision: "keep the zoom as new draws arrive",
    ...layout,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", ...layout.legend },
    xaxis: { ...AXIS, ...layout.xaxis },
    yaxis: { ...AXIS, ...layout.yaxis },
  };
  if (canvas.isConnected) await Plotly.react(canvas, data, fullLayout, CONFIG);
}

/** Releases a plot. Plotly's window listeners would otherwise retain it after its removal from the page. */
export function disposePlot(canvas) {
  globalThis.Plotly?.purge(canvas);
}
