// Browse and search. The URL holds all state except the contents of uploaded files.

import { hasStatus, sendRequest, session } from "../api.js";
import { createGrid, createShapeCard, getThumbnailUrl } from "../cards.js";
import {
  createElement,
  createEmptyState,
  createErrorAlert,
  createLinkButton,
  renderInlineCode,
  setChildren,
} from "../dom.js";
import { createFilterForm, fetchFilters } from "../filters.js";
import { formatDimensions, formatQuantity } from "../format.js";
import { buildUrl, navigateTo } from "../navigation.js";

/** @import { FeedbackKind, FeedbackUrlBuilder } from "../cards.js" */
/** @import { Content } from "../dom.js" */
/** @import { QueryParameters, ViewContext } from "../navigation.js" */
/** @typedef {{message: string, code: string | undefined}} Note */
/**
 * @typedef {object} ResultPage
 * @property {Api.Shape[]} shapes
 * @property {Api.SearchResult["understood_as"]} [interpretation]
 * @property {Note[]} [notes]
 * @property {HTMLElement | false} previousLink
 * @property {HTMLElement | false} nextLink
 */

const PAGE_SIZE = 36;
const INDEXING_POLL_INTERVAL_MS = 2000;
// Every other URL parameter is passed to the API as a filter, so a search need not wait for the list of filters.
const VIEW_PARAMETERS = ["q", "like", "unlike", "upload", "fold", "same_size", "page", "after"];
/** @type {Record<string, string | undefined>} */
const INTERPRETATION_LABELS = {
  class: "Understood as a class",
  concept: "Understood as a concept",
  text: "Matched by looks and by name",
};

/**
 * Files uploaded since the page loaded, by the `upload` URL parameter, so that Back and feedback can send them again.
 * @type {Map<string, File[]>}
 */
const uploads = new Map();

// These elements are updated in place, so that the filter form keeps its focus and input.
const heading = createElement("h1");
const filterForm = createFilterForm((values) => navigateTo(buildSearchUrl(values)));
const resultContainer = createElement("div");
const viewElement = createElement(
  "div",
  null,
  createElement("div.row.heading", null, heading, filterForm.element),
  resultContainer,
);

/** @param {FileList | null | undefined} files */
export function searchByFiles(files) {
  if (!files?.length) return;
  const uploadId = Date.now().toString(36);
  uploads.set(uploadId, [...files]);
  navigateTo(buildUrl("/", { upload: uploadId }));
}

/**
 * Return the URL of the first page of the current search, with `overrides` applied.
 * @param {QueryParameters} [overrides]
 */
function buildSearchUrl(overrides) {
  const query = new URLSearchParams(location.search);
  const parameters = Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));
  return buildUrl("/", { ...parameters, page: null, after: null, ...overrides });
}

/** @param {URLSearchParams} query */
const getFilterValues = (query) => Object.fromEntries([...query].filter(([name]) => !VIEW_PARAMETERS.includes(name)));

/** @param {URLSearchParams} query */
const listActiveFilters = (query) =>
  [...Object.keys(getFilterValues(query)), "same_size"].filter((name) => query.get(name));

/** @param {string[]} filterNames */
const createClearFiltersLink = (filterNames) =>
  createLinkButton(buildSearchUrl(Object.fromEntries(filterNames.map((name) => [name, null]))), "Clear the filters");

/** @param {ViewContext} context */
export async function renderSearchView({ query, signal }) {
  const uploadId = query.get("upload");
  const files = uploads.get(uploadId ?? "");
  if (uploadId && !files) {
    return createEmptyState(
      "Drop that file again",
      "An uploaded file is not stored, so it is lost when the page reloads.",
      createLinkButton("/", "Browse the library"),
    );
  }
  const isSearch = Boolean(query.get("q") || files || query.has("like"));
  filterForm.syncWithUrl({ canFold: isSearch, hasSize: isSearch && !query.get("q") });

  /** @type {(queryText: string | null, ...content: Content[]) => HTMLElement} */
  function updateView(queryText, ...content) {
    signal.throwIfAborted();
    heading.textContent = queryText ? `“${queryText}”` : isSearch ? "Similar shapes" : "Library";
    setChildren(resultContainer, content);
    return viewElement;
  }

  let page;
  try {
    page = await (isSearch ? fetchSearchPage(query, files) : fetchLibraryPage(query));
  } catch (error) {
    // The form stays visible if a filter may be invalid, so that the user can correct it.
    const activeFilters = hasStatus(error, 422) ? listActiveFilters(query) : [];
    if (!activeFilters.length) throw error;
    return updateView(query.get("q"), createErrorAlert(error), createClearFiltersLink(activeFilters));
  }

  let results;
  if (page.shapes.length) {
    /** @type {FeedbackUrlBuilder} */
    const buildFeedbackUrl = (kind, shapeId) =>
      (isSearch || kind === "like") && buildSearchUrl({ [kind]: [...query.getAll(kind), shapeId] });
    results = createGrid(page.shapes.map((shape) => createShapeCard(shape, { buildFeedbackUrl })));
  } else {
    const activeFilters = listActiveFilters(query);
    const isFiltered = activeFilters.length > 0 || Boolean(page.interpretation?.filter);
    if (!isFiltered && !page.previousLink) return renderEmptyLibrary(isSearch, signal);
    results = createEmptyState(
      "No results",
      "No more shapes match these filters.",
      activeFilters.length > 0 && createClearFiltersLink(activeFilters),
    );
  }
  const interpretationLabel = INTERPRETATION_LABELS[page.interpretation?.kind ?? ""];
  const conditionChips = await createConditionChips(page.interpretation?.filter);
  return updateView(
    page.interpretation?.filter ? query.get("q") : (page.interpretation?.name ?? null),
    isSearch &&
      createElement(
        "div.row.chips",
        null,
        interpretationLabel && createElement("span.chip.muted", null, interpretationLabel),
        conditionChips,
        files?.map((file) => createFileChip(file, signal)),
        createFeedbackChips(query, "like", "More like"),
        createFeedbackChips(query, "unlike", "Less like"),
      ),
    page.notes?.map((note) => createNotice(note, query)),
    results,
    createElement("nav.row.pager", { ariaLabel: "Pages" }, page.previousLink, page.nextLink),
  );
}

/**
 * @param {URLSearchParams} query
 * @returns {Promise<ResultPage>}
 */
async function fetchLibraryPage(query) {
  const after = query.get("after");
  /** @type {{results: Api.Shape[], next: number | null}} */
  const { results, next } = await sendRequest(
    buildUrl("/api/shapes", { ...getFilterValues(query), limit: PAGE_SIZE, after }),
  );
  return {
    shapes: results,
    previousLink: Boolean(after) && createLinkButton(buildSearchUrl(), "First page"),
    nextLink: next !== null && createLinkButton(buildSearchUrl({ after: next }), "Next page"),
  };
}

/**
 * @param {URLSearchParams} query
 * @param {File[]} [files]
 * @returns {Promise<ResultPage>}
 */
async function fetchSearchPage(query, files) {
  const pageNumber = Math.max(Number.parseInt(query.get("page") ?? "", 10) || 1, 1);
  const endIndex = pageNumber * PAGE_SIZE;
  const url = buildUrl("/api/search", {
    ...getFilterValues(query),
    q: query.get("q"),
    like: query.getAll("like"),
    unlike: query.getAll("unlike"),
    fold: query.get("fold"),
    same_size: query.get("same_size"),
    // Searches have no offset. The extra result shows whether there is a next page.
    limit: endIndex + 1,
  });
  const body = files && new FormData();
  for (const file of files ?? []) body?.append("file", file);
  /** @type {Api.SearchResult} */
  const result = await sendRequest(url, query.get("q") ? {} : { method: "POST", body });
  const { results, understood_as, notes, note_codes } = result;
  return {
    shapes: results.slice(endIndex - PAGE_SIZE, endIndex),
    interpretation: understood_as,
    notes: notes?.map((message, index) => ({ message, code: note_codes?.[index] })),
    previousLink:
      pageNumber > 1 &&
      createLinkButton(buildSearchUrl({ page: pageNumber > 2 ? pageNumber - 1 : null }), "Previous page"),
    nextLink: results.length > endIndex && createLinkButton(buildSearchUrl({ page: pageNumber + 1 }), "Next page"),
  };
}

/**
 * Create a chip for each filter that the query's text gave.
 * @param {NonNullable<Api.SearchResult["understood_as"]>["filter"]} conditions
 */
async function createConditionChips(conditions) {
  if (!conditions) return [];
  return (await fetchFilters())
    .filter(({ name }) => name in conditions)
    .map(({ name, type, label }) => {
      const value = conditions[name];
      const unit = name.endsWith("volume") ? "mm³" : "mm";
      const text = Array.isArray(value)
        ? formatDimensions(value)
        : typeof value === "number" && type !== "integer"
          ? `${formatQuantity(value)} ${unit}`
          : value;
      return createElement("span.chip.muted", null, `${label}: ${text}`);
    });
}

/**
 * Render a search's note. The note about an unknown adjective becomes a link to the Teach view.
 * @param {Note} note
 * @param {URLSearchParams} query
 */
function createNotice(note, query) {
  if (note.code !== "unknown_adjective") return createElement("p.notice", null, renderInlineCode(note.message));
  const link = createElement("a", { href: buildUrl("/teach", { name: query.get("q") }) }, "Teach it from five picks.");
  return session.role === "admin" && createElement("p.notice", null, "Not quite what you meant? ", link);
}

/**
 * Explain why an unfiltered request has no results, and poll while indexing is in progress.
 * @param {boolean} isSearch
 * @param {AbortSignal} signal
 */
async function renderEmptyLibrary(isSearch, signal) {
  /** @type {{activities: Api.Activity[]}} */
  const { activities } = await sendRequest("/api/activity", { signal });
  if (activities.length) {
    const timerId = setTimeout(() => navigateTo(location.href, { replace: true }), INDEXING_POLL_INTERVAL_MS);
    signal.addEventListener("abort", () => clearTimeout(timerId));
    return createEmptyState(
      "Indexing has begun",
      "Shapes will appear here in a moment.",
      createLinkButton("/status", "See the progress"),
    );
  }
  if (isSearch) {
    return createEmptyState(
      "No results",
      "The library has no other shapes to show.",
      createLinkButton("/", "Browse the library"),
    );
  }
  return createEmptyState(
    "The library is empty",
    "Start the server with a directory, as in `shapedex serve ~/models`, or try `shapedex demo`.",
    createLinkButton("/status", "See the status"),
  );
}

/**
 * @param {File} file
 * @param {AbortSignal} signal Releases the preview image when aborted.
 */
function createFileChip(file, signal) {
  const src = file.type.startsWith("image/") && URL.createObjectURL(file);
  if (src) signal.addEventListener("abort", () => URL.revokeObjectURL(src));
  return createElement("span.chip", null, src && createElement("img", { src, alt: "" }), file.name);
}

/**
 * Create a chip for each shape id in the `kind` parameter. Clicking one removes that id.
 * @param {URLSearchParams} query
 * @param {FeedbackKind} kind
 * @param {string} label
 */
function createFeedbackChips(query, kind, label) {
  const shapeIds = query.getAll(kind);
  return shapeIds.map((shapeId) => {
    const href = buildSearchUrl({ [kind]: shapeIds.filter((otherId) => otherId !== shapeId) });
    const thumbnail = createElement("img", { src: getThumbnailUrl(Number(shapeId)), alt: `shape ${shapeId}` });
    return createElement("a.chip", { href, title: "Remove" }, label, thumbnail, "×");
  });
}
