// Rows of a result as a table.

import { html } from "./dom.js";
import { printable, whole } from "./format.js";

const LONGEST_CELL = 2000;

function cell(value, { numeric }) {
  const alignment = numeric ? "number" : "";
  if (value === null) return html("td", { class: `null ${alignment}` }, "NULL");
  const left = value.length - LONGEST_CELL;
  const rest = left > 0 && html("span", { class: "null" }, ` … and ${whole(left)} more characters`);
  return html("td", { class: alignment }, printable(value.slice(0, LONGEST_CELL)), rest);
}

export function gridRows(columns, rows) {
  const diff = columns.findIndex(({ name }) => name === "_diff");
  return rows.map((row) =>
    html(
      "tr",
      { class: row[diff] === "-1" && "retracted" },
      row.map((value, index) => cell(value, columns[index])),
    ),
  );
}

export function grid(columns, rows) {
  const heading = ({ name, type, numeric }) =>
    html("th", { class: numeric && "number" }, printable(name), html("small", {}, type));
  return html(
    "div",
    { class: "grid", tabindex: 0 },
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, columns.map(heading))),
      html("tbody", {}, gridRows(columns, rows)),
    ),
  );
}
