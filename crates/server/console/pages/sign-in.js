// Asks for a token.

import { setToken } from "../api.js";
import { html, problem } from "../dom.js";

export function signInPage(wasWrong, signedIn) {
  const input = html("input", {
    id: "token",
    type: "password",
    autocomplete: "current-password",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
    title: "Printable ASCII characters, with no spaces",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    signedIn();
  };
  return html(
    "form",
    { class: "card sign-in", onsubmit },
    html("h1", {}, "Sign in"),
    html("label", { for: "token" }, "This server needs a token, full or read-only."),
    input,
    wasWrong && problem("The server refused that token."),
    html("button", { class: "primary" }, "Continue"),
  );
}
