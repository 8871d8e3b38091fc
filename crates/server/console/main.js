// Shows the page that the address names, and the state of the server above it.

import { forgetToken, hasToken, poll, session } from "./api.js";
import { html, update } from "./dom.js";
import { editorPage } from "./pages/editor.js";
import { queriesPage } from "./pages/queries.js";
import { queryPage } from "./pages/query.js";
import { setAsidePage } from "./pages/set-aside.js";
import { signInPage } from "./pages/sign-in.js";

/**
 * A page is given the name in its address and a signal that aborts when it is left.
 * It gives its `element`, and may give `refresh` to be told each overview of the server.
 */
const PAGES = new Map([
  ["queries", queriesPage],
  ["query", queryPage],
  ["late", (name, signal) => setAsidePage("late", name, signal)],
  ["rejected", (name, signal) => setAsidePage("rejected", name, signal)],
  ["sql", editorPage],
]);

const main = document.querySelector("main");
const server = document.querySelector("#server");
const signOut = document.querySelector("#sign-out");
let visit = new AbortController();

function leave() {
  visit.abort();
  visit = new AbortController();
}

function address() {
  const [, page, name] = location.hash.split("/");
  try {
    return PAGES.has(page) ? [page, name && decodeURIComponent(name)] : ["queries"];
  } catch {
    return ["queries"];
  }
}

function show() {
  leave();
  const [page, name] = address();
  const section = `#/${page === "query" ? "queries" : page}`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === section ? "page" : null;
  }
  const { element, refresh } = PAGES.get(page)(name, visit.signal);
  main.replaceChildren(element);
  signOut.hidden = !hasToken();
  const showOverview = (overview) => {
    const access = overview.read_only ? " · read-only" : "";
    showServer("running", `${location.host} · v${overview.version}${access}`);
    refresh?.(overview);
  };
  poll("queries", visit.signal, showOverview, (cause) => showServer("failed", cause));
}

function showServer(state, text) {
  document.body.classList.toggle("stale", state === "failed");
  update(server, html("span", { class: `light ${state}` }, text));
}

session.addEventListener("refused", () => {
  leave();
  const wasWrong = hasToken();
  forgetToken();
  signOut.hidden = true;
  showServer("paused", "Not signed in");
  main.replaceChildren(signInPage(wasWrong, show));
  main.querySelector("input").focus();
});
signOut.addEventListener("click", () => {
  forgetToken();
  location.reload();
});
addEventListener("hashchange", show);
show();
