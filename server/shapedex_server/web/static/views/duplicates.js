// Groups of duplicate files.

import { fetchOpenApi, resolveSchema, sendRequest, session } from "../api.js";
import { createGrid, createThumbnail, getThumbnailUrl } from "../cards.js";
import {
  createElement,
  createEmptyState,
  createErrorAlert,
  createLinkButton,
  createTable,
  setChildren,
} from "../dom.js";
import { formatBytes, formatCount, formatNumber, getDirectory, getFileName } from "../format.js";
import { buildUrl, navigateTo, reloadView, saveScrollPosition } from "../navigation.js";

/** @import { RequestOptions } from "../api.js" */
/** @import { QueryParameters, ViewContext } from "../navigation.js" */

const PAGE_SIZE = 20;
const INITIAL_MEMBER_COUNT = 14;
const MIN_DISPLAYED_DEVIATION = 1e-4;
/**
 * Optional help text. The list of relations comes from the OpenAPI description.
 * @type {Record<string, string | undefined>}
 */
const RELATION_HINTS = {
  first: "the others are compared with this one",
  identical: "the same bytes",
  same: "the same surface and size",
  scaled: "another size",
  mirrored: "a mirror image",
  near: "decimated or repaired",
};

/** @param {string} relation */
const formatRelation = (relation) => (RELATION_HINTS[relation] ? `${relation}: ${RELATION_HINTS[relation]}` : relation);

async function fetchRelations() {
  const openApi = await fetchOpenApi();
  const parameter = openApi.paths["/api/duplicates"].get.parameters?.find(({ name }) => name === "relation");
  return resolveSchema(openApi, parameter?.schema.items).enum ?? [];
}

/** @returns {Promise<{pairs: Api.DistinctPair[]}>} */
const fetchDistinctPairs = () => sendRequest("/api/not-duplicates");

/** @param {ViewContext} context */
export async function renderDuplicatesView({ query }) {
  const relation = query.get("relation");
  const prefer = query.get("prefer");
  const offset = Math.max(Number.parseInt(query.get("offset") ?? "", 10) || 0, 0);
  /** @type {Promise<Api.DuplicateReport>} */
  const reportRequest = sendRequest(buildUrl("/api/duplicates", { relation, prefer, offset, limit: PAGE_SIZE }));
  const [report, { pairs }, relations] = await Promise.all([reportRequest, fetchDistinctPairs(), fetchRelations()]);
  /** @param {QueryParameters} overrides */
  const buildViewUrl = (overrides) => buildUrl("/duplicates", { relation, prefer, ...overrides });

  const relationSelect = createElement(
    "select",
    { ariaLabel: "Relation" },
    new Option("Every relation", ""),
    relations.map((value) => createElement("option", { value, selected: value === relation }, formatRelation(value))),
  );
  relationSelect.onchange = () => navigateTo(buildViewUrl({ relation: relationSelect.value }));

  const directoryInput = createElement("input", {
    value: prefer ?? "",
    placeholder: "Any folder",
    ariaLabel: "Folder to keep",
  });
  const directoryForm = createElement(
    "form.row",
    null,
    "Keep the copies in",
    directoryInput,
    createElement("button", null, "Apply"),
  );
  directoryForm.onsubmit = (event) => {
    event.preventDefault();
    navigateTo(buildViewUrl({ prefer: directoryInput.value.trim() }));
  };

  return [
    createElement("div.row.heading", null, createElement("h1", null, "Duplicates"), relationSelect),
    directoryForm,
    report.unexamined > 0 &&
      createElement(
        "p.notice",
        null,
        `${formatCount(report.unexamined, "shape")} not examined yet. Reload when indexing is done.`,
      ),
    createSummary(report, relation),
    createElement("div.groups", null, report.groups.map(createGroupPanel)),
    createElement(
      "nav.row.pager",
      { ariaLabel: "Pages" },
      offset > 0 && createLinkButton(buildViewUrl({ offset: Math.max(offset - PAGE_SIZE, 0) }), "Previous page"),
      offset + PAGE_SIZE < report.group_count &&
        createLinkButton(buildViewUrl({ offset: offset + PAGE_SIZE }), "Next page"),
    ),
    pairs.length > 0 && createDistinctPairSection(pairs),
  ];
}

/**
 * @param {Api.DuplicateReport} report
 * @param {string | null} relation
 */
function createSummary(report, relation) {
  if (!report.group_count) {
    return createEmptyState(
      "No duplicates",
      relation ? "No file has this relation to another. Try every relation." : "Every shape in the library is unique.",
    );
  }
  return createElement(
    "p.lead",
    null,
    `${formatCount(report.group_count, "group")}, with ${formatBytes(report.wasted_bytes)} in redundant files. `,
    "Deleting those loses nothing; check the files marked for review yourself. Shapedex never deletes a file.",
  );
}

/** @param {Api.DistinctPair[]} pairs */
function createDistinctPairSection(pairs) {
  const rows = pairs.map(({ id, paths }) => [
    ...paths,
    createAdminButton("Undo", `/api/not-duplicates/${id}`, { method: "DELETE" }),
  ]);
  return [
    createElement("h2", null, "Marked as not duplicates"),
    createElement("div.panel", null, createTable(["File", "Other file", ""], rows)),
  ];
}

/**
 * Create a button that sends a request, then reloads the view at the same scroll position. Only admins get one.
 * @param {string} label
 * @param {string} url
 * @param {RequestOptions} options
 */
function createAdminButton(label, url, options) {
  if (session.role !== "admin") return null;
  const button = createElement("button", null, label);
  const container = createElement("div.pair-control", null, button);
  button.onclick = async () => {
    try {
      await sendRequest(url, options);
      saveScrollPosition();
      reloadView();
    } catch (error) {
      setChildren(container, button, createErrorAlert(error));
    }
  };
  return container;
}

/** @param {Api.DuplicateGroup} group */
function createGroupPanel({ members, wasted_bytes }) {
  const grid = createGrid(members.slice(0, INITIAL_MEMBER_COUNT).map((member) => createMemberCard(member, members)));
  const expandButton = createElement("button", null, "Show all");
  expandButton.onclick = () => {
    for (const member of members.slice(INITIAL_MEMBER_COUNT)) grid.append(createMemberCard(member, members));
    expandButton.remove();
  };
  const wastedBytesLabel =
    wasted_bytes > 0 && createElement("span.muted", null, ` · ${formatBytes(wasted_bytes)} wasted`);
  return createElement(
    "section.panel.group",
    null,
    createElement("h2", null, formatCount(members.length, "file"), wastedBytesLabel),
    grid,
    members.length > INITIAL_MEMBER_COUNT && createElement("div.row.pager", null, expandButton),
  );
}

/**
 * @param {Api.DuplicateMember} member
 * @param {Api.DuplicateMember[]} groupMembers
 */
function createMemberCard(member, groupMembers) {
  const { id, path, relation, scale, deviation, note, action } = member;
  // A redundant file is a duplicate of its kept file, which need not be the first member.
  const referenceMember = groupMembers.find((candidate) => candidate.path === member.kept_path) ?? groupMembers[0];
  const details = [
    formatBytes(member.bytes),
    scale !== 1 && `× ${formatNumber(scale)}${note ? `, ${note}` : ""}`,
    deviation >= MIN_DISPLAYED_DEVIATION && `deviates by up to ${formatNumber(100 * deviation)}%`,
  ];
  const caption = createElement(
    "div.caption",
    null,
    createElement("strong.wrap", null, getFileName(path)),
    createElement("span.muted.wrap", null, getDirectory(path)),
    createElement("span.wrap", null, details.filter(Boolean).join(" · ")),
    createElement(`strong.action.${action}`, null, action),
    createElement("span.muted.wrap", null, member.reason),
  );
  const fileIds = [referenceMember.file_id, member.file_id];
  return createElement(
    "li.card",
    null,
    createElement(
      "a",
      { href: `/shapes/${id}`, title: formatRelation(relation) },
      createThumbnail(getThumbnailUrl(id)),
      caption,
    ),
    createElement(`span.badge.${relation}`, null, relation, member.mirrored && relation !== "mirrored" && ", mirrored"),
    member.file_id !== referenceMember.file_id &&
      createAdminButton("Not a duplicate", "/api/not-duplicates", { body: { file_ids: fileIds } }),
  );
}
