// Create DOM elements. Strings always become text nodes, so a file name cannot inject markup.

import { isAbortError } from "./api.js";

/** @typedef {Node | string | number | false | null | undefined | ContentList} Content */
/** @typedef {Content[]} ContentList */
/**
 * @template {string} Selector
 * @typedef {Selector extends `${infer Tag}.${string}` ? Tag : Selector} TagName
 */
/**
 * @template {string} Selector
 * @typedef {HTMLElementTagNameMap[TagName<Selector> & keyof HTMLElementTagNameMap]} ElementOf
 */

/**
 * @template {string} Selector
 * @param {Selector} selector A tag name and optional classes, such as `a.button.primary`.
 * @param {Partial<ElementOf<Selector>> | null} [properties]
 * @param {...Content} children
 */
export function createElement(selector, properties, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = Object.assign(document.createElement(tagName), properties);
  element.classList.add(...classNames.filter(Boolean));
  setChildren(element, children);
  return /** @type {ElementOf<Selector>} */ (/** @type {HTMLElement} */ (element));
}

/**
 * Replace the children of `element`. Arrays are flattened, and falsy values other than 0 are omitted.
 * @param {Element} element
 * @param {...Content} children
 */
export function setChildren(element, ...children) {
  // TypeScript cannot flatten a recursive type.
  const flattened = /** @type {unknown[]} */ (children).flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...flattened.map((child) => (child instanceof Node ? child : String(child))));
}

/**
 * Render the backtick-quoted spans of `text`, such as commands in a server message, as code.
 * @param {string} text
 */
export const renderInlineCode = (text) =>
  text.split("`").map((part, index) => (index % 2 ? createElement("code", null, part) : part));

/** @type {(title: string, description: string, ...actions: Content[]) => HTMLElement} */
export const createEmptyState = (title, description, ...actions) =>
  createElement(
    "div.empty",
    null,
    createElement("h1", null, title),
    createElement("p.muted", null, renderInlineCode(description)),
    createElement("div.row", null, actions),
  );

/** @param {unknown} error */
export const getErrorMessage = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export const createErrorAlert = (error) =>
  createElement("p.error", { role: "alert" }, renderInlineCode(getErrorMessage(error)));

/** @type {(href: string, text: string, className?: string) => HTMLElement} */
export const createLinkButton = (href, text, className = "") => createElement(`a.button.${className}`, { href }, text);

/** @type {(columnNames: string[], rows: Content[][]) => HTMLElement} */
export function createTable(columnNames, rows) {
  /** @type {(cellTag: "th" | "td", cells: Content[]) => HTMLElement} */
  const createRow = (cellTag, cells) =>
    createElement("tr", null, ...cells.map((cell) => createElement(cellTag, null, cell)));
  return createElement("table", null, createRow("th", columnNames), ...rows.map((row) => createRow("td", row)));
}

/**
 * Show `loadingMessage` in `container`, then the result of `loadContent` or its error.
 * @param {Element} container
 * @param {string} loadingMessage
 * @param {() => Promise<Content>} loadContent
 */
export async function renderAsync(container, loadingMessage, loadContent) {
  setChildren(container, createElement("p.muted", { role: "status" }, loadingMessage));
  try {
    setChildren(container, await loadContent());
  } catch (error) {
    if (!isAbortError(error)) setChildren(container, createErrorAlert(error));
  }
}
