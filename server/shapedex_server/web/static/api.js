// The client of the public HTTP API.

/** @type {Api.Session} */
export const session = { role: null, needs_token: false };
let viewController = new AbortController();

export class HttpError extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @type {(error: unknown, status: number) => boolean} */
export const hasStatus = (error, status) => error instanceof HttpError && error.status === status;

/** @param {unknown} error */
export const isAbortError = (error) => error instanceof DOMException && error.name === "AbortError";

/** Abort the current view's requests, so that a late response cannot change the next view. Return the next signal. */
export function resetViewSignal() {
  viewController.abort();
  viewController = new AbortController();
  return viewController.signal;
}

/**
 * @typedef {object} RequestOptions
 * @property {string} [method] The default is POST if there is a body, and otherwise GET.
 * @property {object} [body] FormData, or a value to send as JSON.
 * @property {AbortSignal | null} [signal] The default is the current view's signal.
 */

/**
 * Return the response's parsed JSON, or an ArrayBuffer for other content types. Throw HttpError for an error status.
 * @template [T=unknown]
 * @param {string} url
 * @param {RequestOptions} [options]
 * @returns {Promise<T>}
 */
export async function sendRequest(url, { method, body, signal = viewController.signal } = {}) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const response = await fetch(url, {
    method: method ?? (body ? "POST" : "GET"),
    body: isJson ? JSON.stringify(body) : body,
    headers: isJson ? { "Content-Type": "application/json" } : {},
    signal,
  }).catch((error) => {
    throw isAbortError(error) ? error : new Error("The server is not responding. Is `shapedex serve` running?");
  });
  // The session has expired or was revoked. A rejected sign-in leaves the current session valid.
  if (response.status === 401 && url !== "/api/session") session.role = null;
  if (!response.ok) {
    const { detail } = await response.json().catch(() => ({ detail: `The server returned HTTP ${response.status}.` }));
    throw new HttpError(detail, response.status);
  }
  if (response.headers.get("Content-Type") === "application/json") return response.json();
  return /** @type {T} */ (await response.arrayBuffer());
}

/** @type {Map<string, Promise<unknown>>} */
const responseCache = new Map();

/**
 * Request `url` once for each page load, regardless of navigation. A failure is not cached.
 * @template T
 * @param {string} url
 */
export function fetchCached(url) {
  if (!responseCache.has(url)) {
    const response = sendRequest(url, { signal: null });
    responseCache.set(url, response);
    response.catch(() => responseCache.delete(url));
  }
  return /** @type {Promise<T>} */ (responseCache.get(url));
}

/** @returns {Promise<OpenApi.Document>} */
export const fetchOpenApi = () => fetchCached("/openapi.json");

/** @param {OpenApi.Schema} schema */
export const getReferenceName = (schema) => schema.$ref?.split("/").pop();

/** @type {(openApi: OpenApi.Document, schema?: OpenApi.Schema) => OpenApi.Schema} */
export const resolveSchema = (openApi, schema = {}) =>
  openApi.components.schemas[getReferenceName(schema) ?? ""] ?? schema;

/** Return the classes that have a generator script. */
export async function fetchGeneratorClasses() {
  /** @type {{classes: Api.Class[]}} */
  const { classes } = await sendRequest("/api/classes");
  return classes.filter(({ source }) => source !== "examples");
}
