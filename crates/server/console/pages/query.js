// One query: why it does what it does, its plots, and its plan with live counts.

import { poll } from "../api.js";
import { badge, card, html, problem, route, tiles, update } from "../dom.js";
import { bytes, delay, printable, whole } from "../format.js";
import { graph } from "../graph.js";
import { highlight } from "../highlight.js";
import { LAG, RATES, plot } from "../plot.js";

function figures(query) {
  const setAside = (page, count) =>
    count ? html("a", { class: "warning", href: route(page, query.name) }, whole(count)) : "0";
  return tiles([
    ["Rows in", whole(query.rows_in)],
    ["Rows out", whole(query.rows_out)],
    ["Late", setAside("late", query.rows_late)],
    ["Rejected", setAside("rejected", query.rows_rejected)],
    ["Watermark delay", delay(query.watermark, query.now)],
    ["State", bytes(query.state_bytes)],
  ]);
}

function plan({ nodes, sink, kind, name }, before) {
  if (nodes.length === 0) return html("p", { class: "empty" }, "It cannot be planned.");
  const result = sink ? `Sink table ${sink}` : `Result kept in ${kind} ${name}`;
  const isFlowing = (node) => node.rows > before?.nodes[nodes.indexOf(node)]?.rows;
  return html("div", { class: "plan" }, graph(nodes, result, isFlowing));
}

function content(query, before) {
  const why = query.why.map((sentence) => html("li", {}, printable(sentence)));
  return [
    html(
      "h1",
      {},
      printable(query.name),
      badge(query.status),
      html("small", {}, query.kind),
    ),
    figures(query),
    html(
      "div",
      { class: "columns" },
      html(
        "div",
        { class: "stack" },
        card("Why", html("ul", { class: "why" }, why)),
        html(
          "div",
          { class: "pair" },
          plot("Rows a second", query.history, RATES),
          plot("Lag in records", query.history, LAG),
        ),
        card("Definition", html("pre", {}, highlight(printable(query.definition)))),
      ),
      card("Plan", plan(query, before)),
    ),
  ];
}

export function queryPage(name, signal) {
  const element = html("div", { class: "page live" });
  let before;
  const show = (query) => {
    update(element, content(query, before));
    before = query;
  };
  const fail = (cause) => update(element, problem(cause), before && content(before));
  poll(`query?name=${encodeURIComponent(name ?? "")}`, signal, show, fail);
  return { element };
}
