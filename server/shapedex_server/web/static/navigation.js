// URLs, and client-side navigation between views.

/** @typedef {string | number | null | undefined} QueryValue */
/** @typedef {Record<string, QueryValue | QueryValue[]>} QueryParameters */
/**
 * @typedef {object} ViewContext
 * @property {URLSearchParams} query
 * @property {string} pathParameter The second path segment, such as the id in `/shapes/7`.
 * @property {AbortSignal} signal Aborted at the next navigation.
 */

/** False until the first client-side navigation, so false for a URL that another site linked to. */
export let hasNavigated = false;

/**
 * Append `parameters` to `path`. An array repeats its name, and empty values are omitted.
 * @param {string} path
 * @param {QueryParameters} parameters
 */
export function buildUrl(path, parameters) {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(parameters)) {
    for (const value of [values].flat()) if (value || value === 0) query.append(name, String(value));
  }
  return query.size ? `${path}?${query}` : path;
}

/** @param {string} url */
export function navigateTo(url, { replace = false } = {}) {
  hasNavigated = true;
  history[replace ? "replaceState" : "pushState"](null, "", url);
  reloadView();
}

export function reloadView() {
  dispatchEvent(new PopStateEvent("popstate"));
}

export function saveScrollPosition() {
  history.replaceState({ scrollY }, "");
}

export function restoreScrollPosition() {
  scrollTo(0, history.state?.scrollY ?? 0);
}
