// A plan as a graph: sources at the top, the result at the bottom, and counts on the edges.

import { html, svg } from "./dom.js";
import { counted, printable } from "./format.js";

const BOX_WIDTH = 460;
const NARROW_BOX_WIDTH = 230;
const BOX_HEIGHT = 46;
/** The room of an edge that passes through a layer. */
const LANE_WIDTH = 16;
const GAP_X = 18;
const GAP_Y = 28;

/**
 * Puts each node one layer above its highest reader, with a lane wherever an edge crosses a layer.
 * Gives the layers from the result upwards, and the edges as lists of places.
 */
function arrange(nodes) {
  const places = nodes.map((node) => ({ node, depth: 0, below: [] }));
  for (const place of places.toReversed()) {
    for (const input of place.node.inputs) {
      places[input].depth = Math.max(places[input].depth, place.depth + 1);
    }
  }
  const lanes = [];
  const edges = places.flatMap((reader) =>
    reader.node.inputs.map((input, order) => {
      const path = [reader];
      while (path.at(-1).depth + 1 < places[input].depth) {
        lanes.push({ depth: path.at(-1).depth + 1, below: [] });
        path.push(lanes.at(-1));
      }
      path.push(places[input]);
      path.slice(1).forEach((place, step) => place.below.push({ place: path[step], order }));
      return { path: path.reverse(), share: (order + 1) / (reader.node.inputs.length + 1) };
    }),
  );
  const layers = [];
  for (const place of [...places, ...lanes]) (layers[place.depth] ??= []).push(place);
  return { layers, edges };
}

/** Sets each place over what reads it, which keeps edges from crossing. Gives the whole width. */
function position(layers) {
  let isTrunk = true;
  for (const [depth, layer] of layers.entries()) {
    isTrunk &&= layer.length === 1;
    for (const place of layer) {
      place.width = !place.node ? LANE_WIDTH : isTrunk ? BOX_WIDTH : NARROW_BOX_WIDTH;
      place.y = (layers.length - 1 - depth) * (BOX_HEIGHT + GAP_Y);
      const wishes = place.below.map((reader) => reader.place.x + reader.order / 100);
      place.wish = wishes.reduce((total, x) => total + x / wishes.length, 0);
    }
    layer.sort((a, b) => a.wish - b.wish);
    let free = -Infinity;
    for (const place of layer) {
      place.x = Math.max(place.wish, free + place.width / 2);
      free = place.x + place.width / 2 + GAP_X;
    }
    const drift = layer.reduce((total, place) => total + place.x - place.wish, 0) / layer.length;
    for (const place of layer) place.x -= drift;
  }
  const places = layers.flat();
  const left = Math.min(...places.map((place) => place.x - place.width / 2));
  for (const place of places) place.x = Math.round(place.x - left);
  return Math.max(...places.map((place) => place.x + place.width / 2));
}

function box({ node, x, y, width }) {
  const description = printable(node.description);
  const [, kind, detail] = description.match(/^(\w*):? ?([^]*)$/);
  const tone = node.isResult ? "result" : node.inputs.length === 0 ? "source" : "";
  return svg(
    "foreignObject",
    { x: x - width / 2, y, width, height: BOX_HEIGHT },
    html(
      "div",
      { class: `node ${tone}`, title: description },
      html("b", {}, kind),
      html("span", { class: "notes" }, node.notes?.join(" · ")),
      html("code", {}, detail),
    ),
  );
}

function edge({ path, share }, isFlowing) {
  const [first, last] = [path[0], path.at(-1)];
  let [x, y] = [first.x, first.y + BOX_HEIGHT];
  let d = `M${x},${y}`;
  for (const place of path.slice(1)) {
    const to = place === last ? place.x + (share - 0.5) * place.width * 0.6 : place.x;
    const middle = (y + place.y) / 2;
    d += ` C${x},${middle} ${to},${middle} ${to},${place.y}`;
    [x, y] = [to, place.y + BOX_HEIGHT];
    if (place !== last) d += ` V${y}`;
  }
  return svg("path", { class: isFlowing(first.node) ? "edge flowing" : "edge", d });
}

/** Stands on the side that the node's edges do not bend to, or over them where they fork. */
function count({ node, x, y, below }) {
  const bends = new Set(below.map((reader) => Math.sign(reader.place.x - x)));
  const [shift, anchor] = !bends.has(1) ? [10, "start"] : bends.has(-1) ? [0, "middle"] : [-10, "end"];
  const at = { x: x + shift, y: y + BOX_HEIGHT + GAP_Y / 2, "text-anchor": anchor };
  return svg("text", { class: "count", ...at }, counted(node.rows, "row"));
}

/** `nodes` come after their inputs. `result` describes where the last one's rows go. */
export function graph(nodes, result, isFlowing) {
  const { layers, edges } = arrange([
    ...nodes,
    { description: result, inputs: [nodes.length - 1], isResult: true },
  ]);
  const width = position(layers);
  const height = layers.length * (BOX_HEIGHT + GAP_Y) - GAP_Y;
  const boxes = layers.flat().filter((place) => place.node).reverse();
  return svg(
    "svg",
    { class: "graph", width, height, viewBox: `0 0 ${width} ${height}`, "aria-label": "The plan" },
    edges.map((each) => edge(each, isFlowing)),
    boxes.map(box),
    boxes.filter((place) => !place.node.isResult).map(count),
  );
}
