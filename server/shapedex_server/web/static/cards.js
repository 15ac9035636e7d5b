// Shape cards, and grids of them.

import { createElement } from "./dom.js";
import { formatCount, formatDimensions, getDirectory, getFileName } from "./format.js";
import { buildUrl } from "./navigation.js";

/** @import { Content } from "./dom.js" */
/** @typedef {"like" | "unlike"} FeedbackKind */
/** @typedef {(kind: FeedbackKind, shapeId: number) => string | false} FeedbackUrlBuilder False hides the button. */

const THUMBNAIL_PIXELS = 256;

/** @param {number} shapeId */
export const getThumbnailUrl = (shapeId) => `/api/shapes/${shapeId}/thumbnail`;

/** @param {string} src */
export const createThumbnail = (src) =>
  createElement("img", {
    loading: "lazy",
    decoding: "async",
    src,
    alt: "",
    width: THUMBNAIL_PIXELS,
    height: THUMBNAIL_PIXELS,
  });

/** @type {FeedbackUrlBuilder} */
const buildNewSearchUrl = (kind, shapeId) => kind === "like" && buildUrl("/", { like: shapeId });

/**
 * @param {Api.Shape} shape
 * @param {{buildFeedbackUrl?: FeedbackUrlBuilder, footer?: Content}} [options]
 */
export function createShapeCard(shape, { buildFeedbackUrl = buildNewSearchUrl, footer } = {}) {
  const [path] = shape.paths;
  const duplicates = shape.copies ?? [];
  const fileCount = [shape, ...duplicates].flatMap(({ paths }) => paths).length;
  const hasMirroredDuplicate = duplicates.some(({ mirrored }) => mirrored);
  /** @type {(kind: FeedbackKind, text: string) => Content} */
  const createFeedbackButton = (kind, text) => {
    const href = buildFeedbackUrl(kind, shape.id);
    const title = `${text} like ${getFileName(path)}`;
    return href && createElement("a.button", { href, title, ariaLabel: title }, text);
  };
  const caption = createElement(
    "div.caption",
    null,
    createElement("strong", null, getFileName(path)),
    createElement("span.muted", null, getDirectory(path).split("/").slice(-2).join(" / ")),
    createElement("span.muted", null, shape.dimensions ? formatDimensions(shape.dimensions) : "Not measured yet"),
    footer,
  );
  return createElement(
    "li.card",
    null,
    createElement(
      "a",
      { href: `/shapes/${shape.id}`, title: path },
      createThumbnail(getThumbnailUrl(shape.id)),
      caption,
    ),
    fileCount > 1 &&
      createElement("span.badge", null, formatCount(fileCount, "file"), hasMirroredDuplicate && ", mirrored"),
    createElement("div.feedback", null, createFeedbackButton("like", "More"), createFeedbackButton("unlike", "Less")),
  );
}

/** @param {HTMLElement[]} cards */
export function createGrid(cards, className = "") {
  const grid = createElement(`ul.grid.${className}`, null, cards);
  grid.onkeydown = (event) => moveFocus(grid, event);
  return grid;
}

/**
 * Focus the adjacent card if `event` is an arrow key.
 * @param {HTMLElement} grid
 * @param {KeyboardEvent} event
 */
function moveFocus(grid, event) {
  const cards = [...grid.querySelectorAll("li")];
  const columnCount = cards.filter((card) => card.offsetTop === cards[0].offsetTop).length;
  const offset = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount }[event.key];
  if (!offset || event.altKey) return;
  const focusedIndex = cards.findIndex((card) => card.contains(document.activeElement));
  const nextControl = cards[focusedIndex + offset]?.firstChild;
  if (nextControl instanceof HTMLElement) {
    event.preventDefault();
    nextControl.focus();
  }
}
