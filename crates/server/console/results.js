// The result of one run of the editor, as its events arrive.

import { html, problem, update } from "./dom.js";
import { counted, printable, whole } from "./format.js";
import { grid, gridRows } from "./grid.js";

/** A stream keeps its last rows, and any other result its first. */
const KEPT_ROWS = 1000;
const KEPT_NOTICES = 20;
const REDRAW_MILLISECONDS = 100;

export class Results {
  #messages = html("div", { class: "messages" });
  #status = html("p", { class: "status", role: "status" }, "Running…");
  #started = performance.now();
  #header = { columns: [] };
  #grid;
  #received = 0;
  /** Not yet drawn. */
  #fresh = [];
  /** Under EMIT COMPLETE, the rows of the batch that has not yet ended. */
  #partial = [];
  #redraw;
  element = html("section", { class: "card flush results" }, this.#status, this.#messages);

  /** Whether more rows would not be shown. */
  get isFull() {
    return !this.#header.streaming && this.#received > KEPT_ROWS;
  }

  take({ header, rows, batch, notice }) {
    if (header) {
      this.#header = header;
      if (header.columns.length > 0) this.#grid = this.element.appendChild(grid(header.columns, []));
    }
    if (rows) this.#add(rows);
    if (batch !== undefined && this.#header.complete) {
      this.#grid.querySelector("tbody").replaceChildren();
      [this.#fresh, this.#partial] = [this.#partial, []];
    }
    if (notice) this.#say(html("p", { class: "notice" }, printable(notice)));
    this.#redraw ??= setTimeout(() => this.#draw("Running"), REDRAW_MILLISECONDS);
  }

  end(outcome, cause) {
    if (cause) this.#say(problem(printable(cause)));
    const seconds = ((performance.now() - this.#started) / 1000).toFixed(2);
    this.#draw(`${(outcome === "Done" && this.#header.tag) || outcome} in ${seconds} s`);
  }

  #add(rows) {
    this.#received += rows.length;
    if (this.#header.complete) this.#partial = [...this.#partial, ...rows].slice(0, KEPT_ROWS);
    else if (this.#header.streaming) this.#fresh = [...this.#fresh, ...rows].slice(-KEPT_ROWS);
    else this.#fresh.push(...rows.slice(0, Math.max(0, KEPT_ROWS - this.#received + rows.length)));
  }

  #say(message) {
    this.#messages.append(message);
    if (this.#messages.children.length > KEPT_NOTICES) this.#messages.firstChild.remove();
  }

  #draw(state) {
    clearTimeout(this.#redraw);
    this.#redraw = undefined;
    if (!this.#grid) return update(this.#status, state);
    const { columns, streaming, complete } = this.#header;
    const box = this.#grid;
    const follows = streaming && !complete && box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
    const body = box.querySelector("tbody");
    body.append(...gridRows(columns, this.#fresh.splice(0)));
    while (body.children.length > KEPT_ROWS) body.firstChild.remove();
    if (follows) box.scrollTop = box.scrollHeight;
    update(this.#status, `${state} · ${this.#extent(body.children.length)}`);
  }

  #extent(shown) {
    if (this.#header.complete) return `${shown === KEPT_ROWS ? "the first " : ""}${counted(shown, "row")}`;
    if (this.isFull) return `the first ${whole(shown)} rows; the rest was not read`;
    const rest = this.#received > shown ? `, of which the last ${whole(shown)} are shown` : "";
    return counted(this.#received, "row") + rest;
  }
}
