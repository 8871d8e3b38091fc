// The rows of rillway.late_rows and rillway.rejected_rows, a page at a time, newest first.

import { explain, quoteString, select } from "../api.js";
import { html, problem, route, update } from "../dom.js";
import { counted, printable, whole } from "../format.js";
import { grid } from "../grid.js";

const PAGE_ROWS = 100;
const KINDS = {
  late: { title: "Late rows", about: "Rows that came after their window had closed." },
  rejected: { title: "Rejected rows", about: "Records that a query could not use." },
};

export function setAsidePage(kind, query, signal) {
  const rows = `rillway.${kind}_rows${query ? ` WHERE query = ${quoteString(query)}` : ""}`;
  const button = (label, onclick) => html("button", { onclick, disabled: true }, label);
  const older = button("Older", () => load(skipped + PAGE_ROWS, total));
  const newer = button("Newer", () => load(skipped - PAGE_ROWS, total));
  const again = button("Refresh", () => load(0));
  const chooser = html("select", {
    "aria-label": "Query",
    onchange: () => (location.hash = route(kind, chooser.value || null)),
  });
  const range = html("span", { class: "muted" });
  const body = html("section", { class: "card flush" });
  let [skipped, total] = [0, 0];

  /** The total stays as it was counted, so that new rows do not shift the pages. */
  async function load(skip, knownTotal) {
    older.disabled = newer.disabled = again.disabled = true;
    try {
      total = knownTotal ?? Number((await select(`SELECT count(*) FROM ${rows}`, signal)).rows[0][0]);
      const length = Math.min(PAGE_ROWS, total - skip);
      const sql = `SELECT * FROM ${rows} LIMIT ${length} OFFSET ${total - skip - length}`;
      const page = await select(sql, signal);
      const none = html("p", { class: "empty" }, `No ${kind} rows.`);
      body.replaceChildren(total ? grid(page.columns, page.rows.reverse()) : none);
      update(range, total > 0 && `${whole(skip + 1)}–${whole(skip + length)} of ${counted(total, "row")}`);
      skipped = skip;
    } catch (error) {
      body.replaceChildren(problem(explain(error)));
    }
    older.disabled = skipped + PAGE_ROWS >= total;
    newer.disabled = skipped === 0;
    again.disabled = false;
  }

  function refresh({ queries }) {
    const names = new Set([...queries.map(({ name }) => name), query || []].flat());
    const option = (name) => html("option", { value: name, selected: name === query }, printable(name));
    update(chooser, html("option", { value: "" }, "All queries"), [...names].map(option));
  }

  load(0);
  const element = html(
    "div",
    { class: "page" },
    html("h1", {}, KINDS[kind].title, html("small", {}, KINDS[kind].about)),
    html("div", { class: "toolbar" }, chooser, again, html("span", { class: "spacer" }), range, newer, older),
    body,
  );
  return { element, refresh };
}
