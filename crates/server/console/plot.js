// Plots of a query's samples over time.

import { html, svg } from "./dom.js";
import { compact } from "./format.js";

export const RATES = [
  { key: "rate_in", label: "in", tone: "in" },
  { key: "rate_out", label: "out", tone: "out" },
];
export const LAG = [{ key: "lag", label: "unread", tone: "lag" }];

const SHORTEST_SPAN = 60;
const SPAN_STEP = 10;
/** The drawing is stretched to its box, so these are not pixels. */
const WIDTH = 1000;
const HEIGHT = 100;

/** A round number that is at least every value, and whose half is whole. */
function ceiling(samples, series) {
  const greatest = Math.max(2, ...series.flatMap(({ key }) => samples.map((s) => s[key] ?? 0)));
  const power = 10 ** Math.floor(Math.log10(greatest));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= greatest);
}

/** In seconds. It grows by steps, so that the axis does not change with every sample. */
function spanOf(samples) {
  return Math.max(SHORTEST_SPAN, Math.ceil(samples.length / SPAN_STEP) * SPAN_STEP);
}

function drawing(samples, series, kind) {
  const [top, span, end] = [ceiling(samples, series), spanOf(samples), samples.at(-1)?.time];
  const x = (sample) => (WIDTH * (1 - (end - sample.time) / (span - 1))).toFixed(1);
  const curves = series.map(({ key, tone }) => {
    const known = samples.filter((sample) => sample[key] != null);
    if (known.length < 2) return null;
    const points = known.map((s) => `${x(s)},${(HEIGHT * (1 - s[key] / top)).toFixed(1)}`).join(" ");
    const area = `${x(known[0])},${HEIGHT} ${points} ${x(known.at(-1))},${HEIGHT}`;
    return svg("g", { class: tone }, svg("polygon", { points: area }), svg("polyline", { points }));
  });
  const viewBox = `0 -2 ${WIDTH} ${HEIGHT + 4}`;
  return svg("svg", { class: kind, viewBox, preserveAspectRatio: "none", "aria-hidden": true }, curves);
}

export function sparkline(samples, series) {
  return drawing(samples, series, "curves sparkline");
}

export function plot(title, samples, series) {
  const [top, span] = [ceiling(samples, series), spanOf(samples)];
  const labels = (kind, texts) => html("div", { class: kind }, texts.map((t) => html("span", {}, t)));
  const legend = series.map(({ key, label, tone }) =>
    html("span", { class: `legend ${tone}` }, html("b", {}, compact(samples.at(-1)?.[key])), ` ${label}`),
  );
  return html(
    "section",
    { class: "card" },
    html("h2", {}, title, html("span", { class: "aside" }, legend)),
    html(
      "div",
      { class: "plot" },
      labels("y-axis", [top, top / 2, 0].map(compact)),
      drawing(samples, series, "curves"),
      labels("x-axis", [`${span} s ago`, `${span / 2} s ago`, "now"]),
    ),
  );
}
