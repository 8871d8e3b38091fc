// Every query, with its rate and lag.

import { badge, html, route, tiles, update } from "../dom.js";
import { bytes, compact, delay, printable, recent, sum, whole } from "../format.js";
import { LAG, RATES, sparkline } from "../plot.js";

const FIGURES = ["Rows in/s", "Rows out/s", "Lag", "Watermark delay", "Late", "Rejected", "State"];

function summary({ queries, open_streams }) {
  const having = (...statuses) => queries.filter((q) => statuses.includes(q.status)).length;
  const troubled = having("failed", "retrying");
  return tiles([
    ["Running", `${having("running")} of ${queries.length}`],
    ["Failed or retrying", whole(troubled), troubled > 0 && "bad"],
    ["Rows in/s", compact(sum(queries, (query) => recent(query.history, "rate_in")))],
    ["Rows out/s", compact(sum(queries, (query) => recent(query.history, "rate_out")))],
    ["State", bytes(sum(queries, (query) => query.state_bytes))],
    ["Streams to clients", whole(open_streams)],
  ]);
}

function row(query, now) {
  const { name, history } = query;
  const figure = (...content) => html("td", { class: "number" }, content);
  const plotted = (value, series) =>
    figure(html("div", { class: "plotted" }, compact(value), sparkline(history, [series])));
  const setAside = (page, count) =>
    figure(count ? html("a", { class: "warning", href: route(page, name) }, compact(count)) : "0");
  return html(
    "tr",
    {},
    html(
      "td",
      { class: "name" },
      html("a", { href: route("query", name) }, printable(name)),
      html("small", { class: query.error && "bad" }, printable(query.error ?? query.kind)),
    ),
    html("td", {}, badge(query.status)),
    plotted(recent(history, "rate_in"), RATES[0]),
    plotted(recent(history, "rate_out"), RATES[1]),
    plotted(query.lag, LAG[0]),
    figure(delay(query.watermark, now)),
    setAside("late", query.rows_late),
    setAside("rejected", query.rows_rejected),
    figure(bytes(query.state_bytes)),
  );
}

function list({ queries, now }) {
  if (queries.length === 0) {
    const editor = html("a", { href: route("sql") }, "the SQL editor");
    const advice = ["No queries yet. Run CREATE QUERY or CREATE MATERIALIZED VIEW in ", editor, "."];
    return html("p", { class: "empty" }, advice);
  }
  const headings = [
    ["Query", "Status"].map((title) => html("th", {}, title)),
    FIGURES.map((title) => html("th", { class: "number" }, title)),
  ];
  return html(
    "table",
    { class: "queries" },
    html("thead", {}, html("tr", {}, headings)),
    html("tbody", {}, queries.map((query) => row(query, now))),
  );
}

export function queriesPage() {
  const element = html("div", { class: "page live" });
  const refresh = (overview) =>
    update(
      element,
      html("h1", {}, "Queries"),
      summary(overview),
      html("section", { class: "card flush" }, list(overview)),
    );
  return { element, refresh };
}
