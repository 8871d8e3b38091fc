// Builds and updates the document. A string only ever becomes a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) element.append(child);
  }
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS(SVG, tag), attributes, children);
}

/**
 * Makes `parent` hold `children` by changing only what differs, so that a selection, the focus
 * and an animation outlast a refresh. A kept element keeps its old listeners.
 */
export function update(parent, ...children) {
  reconcile(parent, html("div", {}, children));
}

function reconcile(parent, model) {
  const wanted = [...model.childNodes];
  const present = [...parent.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (node.nodeType !== Node.TEXT_NODE) reshape(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
}

function reshape(element, model) {
  for (const name of element.getAttributeNames()) {
    if (!model.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
  reconcile(element, model);
}

export function card(title, ...body) {
  return html("section", { class: "card" }, html("h2", {}, title), body);
}

export function tiles(figures) {
  const tile = ([label, value, tone]) =>
    html("div", { class: "tile" }, html("dt", {}, label), html("dd", { class: tone }, value));
  return html("dl", { class: "tiles" }, figures.map(tile));
}

export function badge(status) {
  return html("span", { class: `badge ${status}` }, status);
}

export function problem(message) {
  return html("p", { class: "problem", role: "alert" }, message);
}

/** The address of a page. */
export function route(page, name) {
  return name == null ? `#/${page}` : `#/${page}/${encodeURIComponent(name)}`;
}
