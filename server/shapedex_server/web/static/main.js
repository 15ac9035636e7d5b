// The entry point: routing, sign-in, the header's controls and global event handlers.

import { hasStatus, resetViewSignal, sendRequest, session } from "./api.js";
import {
  createElement,
  createEmptyState,
  createErrorAlert,
  createLinkButton,
  getErrorMessage,
  setChildren,
} from "./dom.js";
import { buildUrl, navigateTo, restoreScrollPosition, saveScrollPosition } from "./navigation.js";
import { renderDuplicatesView } from "./views/duplicates.js";
import { renderGeneratorsView } from "./views/generators.js";
import { renderReferenceView } from "./views/reference.js";
import { renderSearchView, searchByFiles } from "./views/search.js";
import { renderShapeView } from "./views/shape.js";
import { renderStatusView } from "./views/status.js";
import { renderTeachView } from "./views/teach.js";

/** @import { Content } from "./dom.js" */
/** @import { ViewContext } from "./navigation.js" */

/**
 * Keyed by the first path segment.
 * @type {Record<string, (context: ViewContext) => Promise<Content>>}
 */
const VIEWS = {
  "": renderSearchView,
  shapes: renderShapeView,
  teach: renderTeachView,
  generators: renderGeneratorsView,
  duplicates: renderDuplicatesView,
  status: renderStatusView,
  docs: renderReferenceView,
};
const ADMIN_SECTIONS = ["teach", "generators"];
const ACTIVITY_POLL_INTERVAL_MS = 5000;
const VIEW_LINK_SELECTOR = "a[href^='/']:not([href^='/api/'], [href$='.json'])";

/** @param {string} id An id in index.html. */
const getElement = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const viewContainer = getElement("view");
const dropOverlay = getElement("drop-overlay");
const searchInput = /** @type {HTMLInputElement} */ (getElement("query"));
const fileInput = /** @type {HTMLInputElement} */ (getElement("file"));

async function renderCurrentView() {
  const signal = resetViewSignal();
  const [, section, pathParameter] = location.pathname.split("/");
  const query = new URLSearchParams(location.search);
  searchInput.value = section ? "" : (query.get("q") ?? "");
  for (const link of getElement("sections").querySelectorAll("a")) {
    link.ariaCurrent = link.pathname === `/${section}` ? "page" : null;
  }
  viewContainer.ariaBusy = "true";
  if (!viewContainer.querySelector("h1")) {
    setChildren(viewContainer, createElement("p.empty.muted", { role: "status" }, "Loading…"));
  }

  const content = await loadView(section, { query, pathParameter, signal });
  if (signal.aborted) return;
  // A view may update its element in place. Inserting that element again would drop the focus.
  if (content !== viewContainer.firstChild) setChildren(viewContainer, content);
  viewContainer.ariaBusy = "false";
  getElement("sign-out").hidden = !(session.needs_token && session.role);
  document.title = `${viewContainer.querySelector("h1")?.textContent ?? "Search"} · Shapedex`;
  if (document.activeElement === document.body) {
    const autofocusElement = /** @type {HTMLElement | null} */ (viewContainer.querySelector("[autofocus]"));
    (autofocusElement ?? viewContainer).focus({ preventScroll: true });
  }
  restoreScrollPosition();
}

/**
 * Return the view of `section`, or else the sign-in form or an error.
 * @param {string} section
 * @param {ViewContext} context
 */
async function loadView(section, context) {
  try {
    if (!session.role) Object.assign(session, await sendRequest("/api/session"));
    const isAuthorized = ADMIN_SECTIONS.includes(section) ? session.role === "admin" : session.role !== null;
    return isAuthorized ? await VIEWS[section](context) : renderSignInView();
  } catch (error) {
    if (hasStatus(error, 401)) return renderSignInView();
    return createEmptyState(
      "The request failed",
      getErrorMessage(error),
      createElement("button.primary", { onclick: renderCurrentView }, "Try again"),
      createLinkButton("/", "Browse the library"),
    );
  }
}

function renderSignInView() {
  const tokenInput = createElement("input", { type: "password", required: true, autofocus: true, ariaLabel: "Token" });
  const errorContainer = createElement("div");
  /** @param {SubmitEvent} event */
  async function signIn(event) {
    event.preventDefault();
    try {
      Object.assign(session, await sendRequest("/api/session", { body: { token: tokenInput.value } }));
      renderCurrentView();
    } catch (error) {
      setChildren(errorContainer, createErrorAlert(error));
    }
  }
  const controls = createElement("div.row", null, tokenInput, createElement("button.primary", null, "Sign in"));
  return createEmptyState(
    session.role ? "This needs the admin token" : "Sign in",
    "Ask the server's administrator for a token. On the server, `shapedex tokens` shows them.",
    createElement("form", { onsubmit: signIn }, controls, errorContainer),
  );
}

function initializeRouting() {
  history.scrollRestoration = "manual";
  addEventListener("popstate", renderCurrentView);
  addEventListener("click", (event) => {
    const link = event.target instanceof Element && event.target.closest(VIEW_LINK_SELECTOR);
    if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    saveScrollPosition();
    navigateTo(link.href);
  });
}

function initializeTextSearch() {
  getElement("search").onsubmit = (event) => {
    event.preventDefault();
    navigateTo(buildUrl("/", { q: searchInput.value.trim() }));
  };
  addEventListener("keydown", (event) => {
    const isEditing = event.target instanceof Element && event.target.matches("input, textarea, select");
    if (event.key !== "/" || isEditing) return;
    event.preventDefault();
    searchInput.select();
  });
}

function initializeFileSearch() {
  getElement("choose-file").onclick = () => fileInput.click();
  fileInput.onchange = () => {
    searchByFiles(fileInput.files);
    fileInput.value = "";
  };
  addEventListener("paste", (event) => searchByFiles(event.clipboardData?.files));
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    dropOverlay.hidden = false;
  });
  addEventListener("dragleave", (event) => {
    if (!event.relatedTarget) dropOverlay.hidden = true;
  });
  addEventListener("drop", (event) => {
    dropOverlay.hidden = true;
    if (event.dataTransfer?.files.length) event.preventDefault();
    searchByFiles(event.dataTransfer?.files);
  });
}

function initializeTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = localStorage.getItem("theme") ?? "";
  getElement("theme").onclick = () => {
    const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", dataset.theme);
  };
}

async function signOut() {
  await sendRequest("/api/session", { method: "DELETE" });
  location.assign("/");
}

async function updateActivityIndicator() {
  if (!session.role || document.hidden) return;
  /** @type {Promise<{activities: Api.Activity[]}>} */
  const request = sendRequest("/api/activity", { signal: null });
  const response = await request.catch(() => null);
  getElement("activity").hidden = !response?.activities.length;
}

initializeRouting();
initializeTextSearch();
initializeFileSearch();
initializeTheme();
getElement("sign-out").onclick = signOut;
renderCurrentView().then(updateActivityIndicator);
setInterval(updateActivityIndicator, ACTIVITY_POLL_INTERVAL_MS);
