// Calls to the server, with the token that this tab was given.

const TOKEN = "rillway.token";
const POLL_MILLISECONDS = 1000;

/** Emits `refused` when the server wants another token. */
export const session = new EventTarget();

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN, token);
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

async function call(path, options) {
  const headers = { ...options.headers };
  if (hasToken()) headers.authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  const response = await fetch(`api/${path}`, { ...options, headers });
  if (response.status === 401 && !options.signal.aborted) {
    session.dispatchEvent(new Event("refused"));
  }
  if (!response.ok) throw new Error((await response.text()).trim());
  return response;
}

/** `fetch` reports a lost connection as a TypeError, in the browser's own words. */
export function explain(error) {
  return error instanceof TypeError ? "The server cannot be reached." : error.message;
}

/** Gives each answer to `show`, or its error to `fail`, until `signal` aborts. */
export async function poll(path, signal, show, fail) {
  while (!signal.aborted) {
    if (!document.hidden) {
      await call(path, { signal })
        .then((response) => response.json())
        .then(show, (error) => signal.aborted || fail(explain(error)));
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

/** Runs statements, and yields the last one's events as they come. `signal` cancels it. */
export async function* execute(sql, signal, timezone) {
  const response = await call("sql", {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ sql, timezone }),
    signal,
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = read.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    for (const event of lines.map((line) => JSON.parse(line))) {
      if ("error" in event) throw new Error(event.error);
      yield event;
    }
  }
}

/** The whole result of a statement that ends. */
export async function select(sql, signal) {
  const result = { columns: [], rows: [] };
  for await (const { header, rows } of execute(sql, signal)) {
    if (header) result.columns = header.columns;
    if (rows) result.rows.push(...rows);
  }
  return result;
}

export const quoteString = (text) => `'${text.replace(/[\\']/g, "\\$&")}'`;
export const quoteName = (name) => `\`${name.replaceAll("`", "``")}\``;
