// Every query, with its rate and lag, and the processes of a cluster that run them.

import { badge, html, route, tiles, update } from "../dom.js";
import { bytes, compact, delay, printable, recent, sum, whole } from "../format.js";
import { LAG, RATES, sparkline } from "../plot.js";

const FIGURES = ["Rows in/s", "Rows out/s", "Lag", "Watermark delay", "Late", "Rejected", "State"];
const WORKER_FIGURES = ["Threads", "Key groups", "Sent to others"];

const figure = (...content) => html("td", { class: "number" }, content);

function table(kind, titles, figures, rows) {
  const headings = [
    titles.map((title) => html("th", {}, title)),
    figures.map((title) => html("th", { class: "number" }, title)),
  ];
  return html(
    "table",
    { class: kind },
    html("thead", {}, html("tr", {}, headings)),
    html("tbody", {}, rows),
  );
}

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
  return table("queries", ["Query", "Status"], FIGURES, queries.map((query) => row(query, now)));
}

function workerRow(worker) {
  const role = worker.id === 0 ? "coordinator" : `worker ${worker.id}`;
  const share = ({ name, key_groups }) =>
    html(
      "li",
      {},
      html("a", { href: route("query", name) }, printable(name)),
      " ",
      html("small", { title: "Key groups" }, whole(key_groups)),
    );
  return html(
    "tr",
    {},
    html(
      "td",
      { class: "name" },
      html("b", {}, printable(worker.address)),
      html("small", {}, role),
      worker.error && html("small", { class: "bad", title: worker.error }, printable(worker.error)),
    ),
    html("td", {}, badge(worker.status)),
    html("td", {}, html("ul", { class: "shares" }, worker.queries.map(share))),
    figure(whole(worker.threads)),
    figure(whole(worker.key_groups)),
    figure(bytes(worker.exchanged_bytes)),
  );
}

function cluster({ workers }) {
  if (workers.length < 2) return null;
  const titles = ["Worker", "Status", "Queries"];
  const listed = table("workers", titles, WORKER_FIGURES, workers.map(workerRow));
  return html("section", { class: "card flush" }, listed);
}

export function queriesPage() {
  const element = html("div", { class: "page live" });
  const refresh = (overview) =>
    update(
      element,
      html("h1", {}, "Queries"),
      summary(overview),
      html("section", { class: "card flush" }, list(overview)),
      cluster(overview),
    );
  return { element, refresh };
}
