// The best matches of a class or concept, shown after training.

import { sendRequest } from "../api.js";
import { createGrid, createShapeCard } from "../cards.js";
import { createElement, createLinkButton } from "../dom.js";
import { buildUrl } from "../navigation.js";

const MATCH_COUNT = 12;

/** @param {string} name The name of a class or concept. */
export async function renderMatches(name) {
  /** @type {Api.SearchResult} */
  const { results } = await sendRequest(buildUrl("/api/search", { q: name, limit: MATCH_COUNT }));
  return [
    createElement("h2", null, `Matches for “${name}”`),
    results.length
      ? createGrid(results.map((shape) => createShapeCard(shape)))
      : createElement("p.muted", null, "It is saved. Index some models to see its matches."),
    createElement("div.row.pager", null, createLinkButton(buildUrl("/", { q: name }), "Open as a search")),
  ];
}
