// Indexing progress, roots and failed files.

import { sendRequest } from "../api.js";
import { createElement, createErrorAlert, createTable, renderInlineCode, setChildren } from "../dom.js";
import { formatCount } from "../format.js";

/** @import { ViewContext } from "../navigation.js" */

const POLL_INTERVAL_MS = 1500;

/** @param {ViewContext} context */
export async function renderStatusView({ signal }) {
  const container = createElement("div");
  let renderedJson = "";
  async function refreshStatus() {
    /** @type {Api.Status} */
    const status = await sendRequest("/api/status");
    const json = JSON.stringify(status);
    // Rendering clears the text selection, so an unchanged status is not rendered again.
    if (json !== renderedJson) setChildren(container, renderStatus(status));
    renderedJson = json;
  }
  /** @param {unknown} error */
  function showError(error) {
    setChildren(container, createErrorAlert(error));
    renderedJson = "";
  }
  await refreshStatus();
  const timerId = setInterval(() => {
    if (!document.hidden) refreshStatus().catch(showError);
  }, POLL_INTERVAL_MS);
  signal.addEventListener("abort", () => clearInterval(timerId));
  const referenceLink = createElement("a", { href: "/docs" }, "The HTTP API");
  return [createElement("h1", null, "Status"), container, createElement("p", null, referenceLink)];
}

/** @param {Api.Status} status */
function renderStatus(status) {
  const { learned, activities, roots } = status;
  const counters = Object.entries({
    Shapes: status.shapes,
    Files: status.files,
    "With learned views": learned.shapes,
    Pending: status.pending,
    Failed: status.failed,
    Missing: status.missing,
  }).map(([label, count]) =>
    createElement(
      "div.panel",
      null,
      createElement("strong", null, count.toLocaleString()),
      createElement("span.muted", null, label),
    ),
  );
  const progress = activities.length ? activities.map(createProgressBar) : renderInlineCode(getIdleMessage(status));
  return [
    createElement("div.counters", null, counters),
    learned.unavailable &&
      learned.missing > 0 &&
      createElement(
        "p.notice",
        null,
        "Free text and pictures need learned views, ",
        `which ${formatCount(learned.missing, "shape")} lack: ${learned.unavailable}.`,
      ),
    createElement("div.panel", { role: "status" }, progress),
    roots.length > 0 && [createElement("h2", null, "Roots"), createRootTable(roots)],
    createElement("h2", null, "Failed files"),
    status.failed ? createFailureTable(status) : createElement("p.muted", null, "None."),
    createFileSection(
      "Unsupported files",
      status.unsupported,
      status.unsupported_files.map((file) => [file.path, file.error]),
    ),
    createFileSection(
      "Warnings",
      status.warned,
      status.warnings.map((warning) => [warning.path, warning.message]),
    ),
  ];
}

/** @param {Api.Status} status */
function getIdleMessage({ pending, roots }) {
  if (pending) return `${formatCount(pending, "shape")} pending, and nothing is indexing. Run \`shapedex reindex\`.`;
  const unreachableCount = roots.filter((root) => !root.reachable).length;
  if (unreachableCount) return `${formatCount(unreachableCount, "root")} cannot be reached, and may have changed.`;
  return "Everything is indexed.";
}

/** @param {Api.Activity} activity */
function createProgressBar({ stage, done, total }) {
  const countLabel =
    total > 0 && createElement("span.muted", null, ` ${done.toLocaleString()} of ${total.toLocaleString()}`);
  return createElement(
    "div",
    null,
    createElement("p", null, createElement("strong", null, stage), countLabel),
    createElement("progress", { ariaLabel: stage, ...(total > 0 && { max: total, value: done }) }),
  );
}

/**
 * @param {string} title
 * @param {number} fileCount Including the files that `rows` omits.
 * @param {string[][]} rows A path and a message in each.
 */
function createFileSection(title, fileCount, rows) {
  return (
    fileCount > 0 && [
      createElement("h2", null, `${title} (${formatCount(fileCount, "file")})`),
      createElement("div.panel", null, createTable(["File", "Reason"], rows)),
    ]
  );
}

/** @param {Api.Root[]} roots */
function createRootTable(roots) {
  const rows = roots.map(({ path, excludes, reachable, unavailable_reason }) => [
    path,
    excludes.join("  "),
    reachable ? "Reachable" : createElement("span.error", null, `Unreachable: ${unavailable_reason}`),
  ]);
  return createElement("div.panel", null, createTable(["Directory", "Excludes", "State"], rows));
}

/** @param {Api.Status} status */
function createFailureTable({ failed, failures }) {
  const truncationNote = failed > failures.length && ` These are the first ${failures.length}.`;
  const rows = failures.map(({ path, error }) => [path, renderInlineCode(error)]);
  return [
    createElement("p.lead", null, "Repair or replace a file, and it is read again.", truncationNote),
    createElement("div.panel", null, createTable(["File", "Reason"], rows)),
  ];
}
