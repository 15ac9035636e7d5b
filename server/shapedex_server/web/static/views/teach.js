// Teach a concept by picking the proposals that match it.

import { fetchGeneratorClasses, sendRequest } from "../api.js";
import { createGrid, createThumbnail } from "../cards.js";
import { createElement, renderAsync } from "../dom.js";
import { buildUrl, hasNavigated, navigateTo } from "../navigation.js";
import { renderMatches } from "./matches.js";

/** @import { ViewContext } from "../navigation.js" */

// Training starts automatically at this many picks.
const TARGET_PICK_COUNT = 5;
const DEFAULT_NOUN = "mug";

/** @param {ViewContext} context */
export async function renderTeachView({ query }) {
  /** @type {Promise<{concepts: Api.Concept[]}>} */
  const conceptRequest = sendRequest("/api/concepts");
  const [classes, { concepts }] = await Promise.all([fetchGeneratorClasses(), conceptRequest]);
  const nouns = classes.map(({ name }) => name);
  const conceptName = query.get("name") ?? "";
  const conceptUrl = `/api/concepts/${encodeURIComponent(conceptName)}`;
  const proposalContainer = createElement("div");
  const matchContainer = createElement("div.matches");
  /** @type {Set<number>} */
  const newPicks = new Set();
  /** @type {number[]} */
  let previousPicks = [];

  // Replacing the stored picks removes any that were saved and then deselected in this view.
  const savePicks = () =>
    sendRequest(`${conceptUrl}/picks`, { body: { picks: [...previousPicks, ...newPicks], replace: true } });

  /** @param {string} name */
  async function trainConcept(name) {
    const rendering = renderAsync(matchContainer, "Learning, and searching the library…", async () => {
      await savePicks();
      return renderMatches(name);
    });
    matchContainer.scrollIntoView({ block: "nearest" });
    await rendering;
    matchContainer.scrollIntoView({ block: "start", behavior: "smooth" });
  }

  async function renderProposals() {
    /** @type {{name: string, proposals: Api.Proposal[]}} */
    const { name, proposals } = await sendRequest(`${conceptUrl}/proposals`, { method: "POST" });
    previousPicks = concepts.find((concept) => concept.name === name)?.picks ?? [];
    const heading = createElement("h2", { role: "status" });
    const trainButton = createElement(
      "button.primary",
      { onclick: () => trainConcept(name) },
      "Learn from these picks",
    );
    const moreButton = createElement("button", null, "Show more proposals");
    moreButton.onclick = () => (newPicks.size ? savePicks().then(showProposals, showProposals) : showProposals());

    function updatePickCount() {
      heading.textContent = `Pick ${TARGET_PICK_COUNT} that are “${name}”: ${newPicks.size} picked`;
      trainButton.disabled = !newPicks.size;
    }

    /** @param {Api.Proposal} proposal */
    function createProposalCard({ number: proposalNumber, thumbnail }) {
      const ariaLabel = `Proposal ${proposalNumber}`;
      const button = createElement("button", { ariaPressed: "false", ariaLabel }, createThumbnail(thumbnail));
      button.onclick = () => {
        const isPicked = !newPicks.delete(proposalNumber);
        if (isPicked) newPicks.add(proposalNumber);
        button.ariaPressed = String(isPicked);
        updatePickCount();
        if (isPicked && newPicks.size === TARGET_PICK_COUNT) trainConcept(name);
      };
      return createElement("li.card", null, button, createElement("span.badge", null, proposalNumber));
    }

    updatePickCount();
    const grid = createGrid(proposals.map(createProposalCard), "small");
    return [heading, grid, createElement("div.row.pager", null, trainButton, moreButton)];
  }

  function showProposals() {
    renderAsync(proposalContainer, "Generating proposals…", renderProposals);
  }

  // Requesting proposals writes to the database, so an external link only fills in the form.
  if (conceptName && hasNavigated) showProposals();
  const conceptLinks = concepts
    .filter((concept) => concept.filter)
    .map(({ name }) => createElement("a.chip", { href: buildUrl("/", { q: name }) }, name));
  return [
    createElement("h1", null, "Teach a concept"),
    createElement(
      "p.lead",
      null,
      "Name an adjective, and click five proposals that fit it. ",
      "Shapedex learns what they have in common, and finds it in your library.",
    ),
    createConceptForm(conceptName, nouns),
    proposalContainer,
    matchContainer,
    createElement("h2", null, "Known concepts"),
    createElement("div.row", null, conceptLinks),
  ];
}

/**
 * Create the form, filled in by splitting `conceptName` before the longest of `nouns` that ends it.
 * @param {string} conceptName
 * @param {string[]} nouns
 */
function createConceptForm(conceptName, nouns) {
  const singularName = conceptName.toLowerCase().replace(/s$/, "");
  const [matchedNoun] = nouns.filter((noun) => singularName.endsWith(` ${noun}`)).sort((a, b) => b.length - a.length);
  const adjectiveInput = createElement("input", {
    required: true,
    placeholder: "tall",
    ariaLabel: "Adjective",
    value: matchedNoun ? conceptName.slice(0, singularName.lastIndexOf(` ${matchedNoun}`)) : "",
  });
  const nounSelect = createElement(
    "select",
    { ariaLabel: "Noun" },
    nouns.map((noun) => createElement("option", { selected: noun === (matchedNoun ?? DEFAULT_NOUN) }, noun)),
  );
  const form = createElement(
    "form.row",
    null,
    adjectiveInput,
    nounSelect,
    createElement("button.primary", null, "Show proposals"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    navigateTo(buildUrl("/teach", { name: `${adjectiveInput.value.trim()} ${nounSelect.value}` }));
  };
  return form;
}
