// One shape: its 3D view, its files, and similar shapes with each descriptor's share of the score.

import { sendRequest } from "../api.js";
import { createGrid, createShapeCard, getThumbnailUrl } from "../cards.js";
import { createElement, createErrorAlert, createLinkButton, renderAsync, setChildren } from "../dom.js";
import { formatCount, formatDimensions, formatQuantity, getDirectory, getFileName } from "../format.js";
import { buildUrl } from "../navigation.js";
import { createViewer, parsePly } from "../viewer.js";

/** @import { FeedbackUrlBuilder } from "../cards.js" */
/** @import { ViewContext } from "../navigation.js" */

const SIMILAR_SHAPE_COUNT = 24;
/** @type {Record<string, string>} */
const DESCRIPTOR_LABELS = {
  learned: "Looks",
  words: "Surface detail",
  cells: "Overall form",
  reeb: "Structure",
  edges: "Edges",
};

/** @param {ViewContext} context */
export async function renderShapeView({ pathParameter, signal }) {
  /** @type {Api.ShapeDetails} */
  const shape = await sendRequest(`/api/shapes/${encodeURIComponent(pathParameter)}`);
  const viewer = createViewer(signal, getThumbnailUrl(shape.id));
  /** @type {Promise<ArrayBuffer>} */
  const meshRequest = sendRequest(`/api/shapes/${shape.id}/mesh?reduced=true`);
  meshRequest.then(
    (buffer) => viewer.showMesh(parsePly(buffer), shape.upright),
    (error) => setChildren(viewer.element, createErrorAlert(error)),
  );
  const similarContainer = createElement("div");
  renderAsync(similarContainer, "Finding similar shapes…", () => renderSimilarShapes(shape.id));
  return [
    createElement("div.split", null, viewer.element, createDetailsPanel(shape)),
    createElement("h2", null, "Similar shapes"),
    similarContainer,
  ];
}

/** @param {Api.ShapeDetails} shape */
function createDetailsPanel(shape) {
  const properties = Object.entries({
    Dimensions: shape.dimensions ? formatDimensions(shape.dimensions) : "Not measured yet",
    ...(!shape.unit && { Unit: "Not stated, so millimetres are assumed" }),
    ...(shape.holes && {
      Volume: shape.volume === null ? "Unknown: not a closed surface" : `${formatQuantity(shape.volume)} mm³`,
      Holes: shape.holes.length ? describeHoles(shape.holes) : "None",
    }),
    Triangles: shape.triangles ? shape.triangles.toLocaleString() : "None: a point cloud",
    Points: shape.points.toLocaleString(),
    "Surface area": `${formatQuantity(shape.area)} mm²`,
  }).map(([name, value]) => [createElement("dt", null, name), createElement("dd", null, value)]);
  /** @param {string} format */
  const createDownloadLink = (format) =>
    createLinkButton(`/api/shapes/${shape.id}/mesh?format=${format}`, `Download ${format.toUpperCase()}`);
  return createElement(
    "div.panel",
    null,
    createElement("h1", null, getFileName(shape.paths[0])),
    createElement("dl", null, properties),
    createElement(
      "div.row",
      null,
      createLinkButton(buildUrl("/", { like: shape.id }), "More like this", "primary"),
      createLinkButton(buildUrl("/", { like: shape.id, same_size: "true" }), "In this size"),
      shape.triangles > 0 && createDownloadLink("stl"),
      createDownloadLink("ply"),
    ),
    createElement("h2", null, `In ${formatCount(shape.paths.length, "file")}`),
    createElement("ul.paths", null, shape.paths.map(createPathItem)),
  );
}

/** @param {Api.Hole[]} holes */
function describeHoles(holes) {
  const groups = Map.groupBy(
    holes,
    ({ diameter, depth, through }) =>
      `⌀${formatQuantity(diameter)} mm, ${formatQuantity(depth)} mm deep, ${through ? "through" : "blind"}`,
  );
  return [...groups].map(([description, { length }]) => createElement("div", null, `${length} × ${description}`));
}

/** @param {string} path */
function createPathItem(path) {
  const directory = getDirectory(path);
  const directoryLink = createElement("a", { href: buildUrl("/", { folder: directory }) }, `${directory}/`);
  return createElement("li", null, directoryLink, getFileName(path));
}

/** @param {number} shapeId */
async function renderSimilarShapes(shapeId) {
  /** @type {Api.SearchResult} */
  const { results } = await sendRequest(`/api/shapes/${shapeId}/similar?limit=${SIMILAR_SHAPE_COUNT}`);
  if (!results.length) return createElement("p.muted", null, "The library has no other shapes yet.");
  /** @type {{likenesses: Api.Likeness[]}} */
  const { likenesses } = await sendRequest(
    buildUrl(`/api/shapes/${shapeId}/likeness`, { to: results.map(({ id }) => id) }),
  );
  const contributionsById = new Map(likenesses.map(({ id, parts }) => [id, parts]));
  const legendItems = Object.entries(DESCRIPTOR_LABELS)
    .filter(([name]) => likenesses.some(({ parts }) => name in parts))
    .map(([name, label]) => createElement("span", null, createElement(`i.${name}`), label));
  /** @type {FeedbackUrlBuilder} */
  const buildFeedbackUrl = (kind, resultId) =>
    buildUrl("/", kind === "like" ? { like: [shapeId, resultId] } : { like: shapeId, unlike: resultId });
  const cards = results.map((shape) =>
    createShapeCard(shape, { buildFeedbackUrl, footer: createShareBar(contributionsById.get(shape.id) ?? {}) }),
  );
  return [createElement("div.row.legend", null, "Why each matched:", legendItems), createGrid(cards)];
}

/** @param {Api.Likeness["parts"]} contributions Keyed by descriptor name. */
function createShareBar(contributions) {
  const names = Object.keys(DESCRIPTOR_LABELS).filter((name) => name in contributions);
  const title = names
    .map((name) => `${DESCRIPTOR_LABELS[name]} ${Math.round(100 * contributions[name].share)}%`)
    .join(", ");
  const segments = names.map((name) => {
    const segment = createElement(`span.${name}`);
    segment.style.flexGrow = String(contributions[name].share);
    return segment;
  });
  return createElement("div.shares", { title, role: "img", ariaLabel: title }, segments);
}
