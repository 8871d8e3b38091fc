// The rows of rillway.late_rows and rillway.rejected_rows, a page at a time, newest first.

import { explain, quoteString, select } from "../api.js";
import { html, problem, route, update } from "../dom.js";
import { printable } from "../format.js";
import { grid } from "../grid.js";

const PAGE_ROWS = 100;
const KINDS = {
  late: { title: "Late rows", about: "Rows that came after their window had closed." },
  rejected: { title: "Rejected rows", about: "Records that a query could not use." },
};

export function setAsidePage(kind, query, signal) {
  const table = `rillway.${kind}_rows`;
  const filter = query ? `query = ${quoteString(query)}` : "true";
  const [older, newer] = ["Older", "Newer"].map((label) => html("button", {}, label));
  const again = html("button", { onclick: () => load([]) }, "Refresh");
  const chooser = html("select", {
    "aria-label": "Query",
    onchange: () => (location.hash = route(kind, chooser.value || null)),
  });
  const range = html("span", { class: "muted" });
  const body = html("section", { class: "card flush" });

  /** Rows are numbered before the filter, which may run in parallel and lose their order. */
  const pageBefore = (place) => `
    SELECT query, position, reason, row, raw, place
    FROM (SELECT *, row_number() OVER () AS place FROM ${table})
    WHERE ${filter} AND ${place ? `place < ${place}` : "true"}
    ORDER BY place DESC LIMIT ${PAGE_ROWS + 1}`;

  /** `trail` holds the place at which each newer page ended, so new rows do not shift a page. */
  async function load(trail) {
    older.disabled = newer.disabled = again.disabled = true;
    try {
      const { columns, rows } = await select(pageBefore(trail.at(-1)), signal);
      const shown = rows.slice(0, PAGE_ROWS);
      const cells = grid(columns.slice(0, -1), shown.map((row) => row.slice(0, -1)));
      body.replaceChildren(rows.length ? cells : html("p", { class: "empty" }, `No ${kind} rows.`));
      update(range, `Page ${trail.length + 1}, newest first`);
      older.onclick = () => load([...trail, shown.at(-1).at(-1)]);
      newer.onclick = () => load(trail.slice(0, -1));
      older.disabled = rows.length <= PAGE_ROWS;
      newer.disabled = trail.length === 0;
    } catch (error) {
      body.replaceChildren(problem(explain(error)));
    }
    again.disabled = false;
  }

  function refresh({ queries }) {
    const names = new Set([...queries.map(({ name }) => name), query || []].flat());
    const option = (name) => html("option", { value: name, selected: name === query }, printable(name));
    update(chooser, html("option", { value: "" }, "All queries"), [...names].map(option));
  }

  load([]);
  const element = html(
    "div",
    { class: "page" },
    html("h1", {}, KINDS[kind].title, html("small", {}, KINDS[kind].about)),
    html("div", { class: "toolbar" }, chooser, again, html("span", { class: "spacer" }), range, newer, older),
    body,
  );
  return { element, refresh };
}
