// Colours for SQL.

import { html } from "./dom.js";

const KEYWORDS = new Set(
  `ack after all alter analyze and append as asc available await between by cascade case changes
   complete connection create cross delay delete desc describe distinct drop else emit end every
   exists explain false flush for from full function group having if in inner insert interval into
   is join key left like limit materialized metadata not null of on once or order outer over
   partition pause primary queries query replace resume right secret select set show subscribe
   table tables then trigger true union update using values view views watermark when where why
   with`.split(/\s+/),
);

/** One group for each of `KINDS`. A string or a comment may be unfinished. */
const TOKEN = /(--.*|\/\*[^]*?(?:\*\/|$))|('(?:[^'\\]|\\[^])*'?)|(\b\d+(?:\.\d+)?\b)|(\w+)|("[^"]*"?|`[^`]*`?)/g;
const KINDS = ["comment", "string", "number", "word", "name"];

export function highlight(sql) {
  const parts = [];
  let copied = 0;
  for (const match of sql.matchAll(TOKEN)) {
    const [text, ...groups] = match;
    const end = match.index + text.length;
    let kind = KINDS[groups.findIndex((group) => group !== undefined)];
    if (kind === "word" && KEYWORDS.has(text.toLowerCase())) kind = "keyword";
    else if (kind === "word" && sql[end] === "(") kind = "call";
    parts.push(sql.slice(copied, match.index), html("span", { class: `sql-${kind}` }, text));
    copied = end;
  }
  return [...parts, sql.slice(copied)];
}
