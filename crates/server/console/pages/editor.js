// The SQL editor. Its text and its running statement outlast a visit to another page.
// Nothing typed here is stored, since it may hold a password.

import { execute, explain, quoteName, select } from "../api.js";
import { card, html, problem, update } from "../dom.js";
import { printable } from "../format.js";
import { highlight } from "../highlight.js";
import { Results } from "../results.js";

const colours = html("pre", { "aria-hidden": true });
const input = html("textarea", {
  "aria-label": "SQL",
  placeholder: "SELECT * FROM clicks EMIT APPEND",
  spellcheck: "false",
  autocapitalize: "off",
  oninput: recolour,
  onscroll: () => colours.scrollTo(input.scrollLeft, input.scrollTop),
  onkeydown: (event) => {
    if (event.key === "Escape") running?.abort();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      run();
    }
  },
});
const stop = html("button", { id: "stop", disabled: true, onclick: () => running?.abort() }, "Stop");
const zone = html("span", { class: "muted" });
const output = html("div");
const catalog = html("div", { class: "catalog" });
const toolbar = html(
  "div",
  { class: "toolbar" },
  html("button", { id: "run", class: "primary", onclick: run }, "Run"),
  stop,
  html("span", { class: "muted" }, "Ctrl+Enter runs the selection, or everything. Esc stops."),
  html("span", { class: "spacer" }),
  zone,
);
const element = html(
  "div",
  { class: "page workbench" },
  card("Tables and views", catalog),
  html("div", { class: "stack" }, html("div", { class: "editor" }, colours, input), toolbar, output),
);

let running;
let timezone = "UTC";

function recolour() {
  // A last line that is empty would have no height.
  update(colours, highlight(`${input.value}\n`));
}

async function run() {
  const sql = input.value.slice(input.selectionStart, input.selectionEnd).trim() || input.value;
  running?.abort();
  const attempt = (running = new AbortController());
  const results = new Results();
  output.replaceChildren(results.element);
  stop.disabled = false;
  try {
    for await (const event of execute(sql, attempt.signal, timezone)) {
      results.take(event);
      if (event.header) {
        timezone = event.header.timezone;
        describeSession();
      }
      if (results.isFull) break;
    }
    results.end("Done");
  } catch (error) {
    if (attempt.signal.aborted) results.end("Stopped");
    else results.end("Failed", explain(error));
  }
  attempt.abort();
  if (running === attempt) stop.disabled = true;
}

function relation([name, kind]) {
  const onclick = () => {
    const written = /^[a-z_][a-z0-9_]*$/.test(name) ? name : quoteName(name);
    const text = input.value.trim() ? written : `SELECT * FROM ${written} LIMIT 100`;
    input.setRangeText(text, input.selectionStart, input.selectionEnd, "end");
    input.focus();
    recolour();
  };
  return html("button", { onclick }, printable(name), html("small", {}, printable(kind)));
}

async function describeSession(signal = new AbortController().signal) {
  update(zone, `Times in ${timezone}`);
  try {
    const lists = await Promise.all(["SHOW TABLES", "SHOW VIEWS"].map((sql) => select(sql, signal)));
    const relations = lists.flatMap(({ rows }) => rows).map(relation);
    catalog.replaceChildren(...(relations.length ? relations : [html("p", { class: "muted" }, "None yet.")]));
  } catch (error) {
    if (!signal.aborted) catalog.replaceChildren(problem(explain(error)));
  }
}

export function editorPage(_, signal) {
  describeSession(signal);
  return { element };
}
