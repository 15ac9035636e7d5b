// The filter form, generated from `GET /api/filters`.

import { fetchCached } from "./api.js";
import { createElement, createErrorAlert, setChildren } from "./dom.js";

export async function fetchFilters() {
  /** @type {{filters: Api.Filter[]}} */
  const { filters } = await fetchCached("/api/filters");
  return filters;
}

/**
 * Create a form that lasts across searches, so that applying one field does not interrupt typing in the next.
 * @param {(values: Record<string, string>) => void} onChange Receives every field, with "" for one that is unset.
 */
export function createFilterForm(onChange) {
  const foldCheckbox = createElement("input", { type: "checkbox", name: "fold" });
  const foldLabel = createElement("label.muted", null, foldCheckbox, " Fold copies");
  const sameSizeCheckbox = createElement("input", { type: "checkbox", name: "same_size" });
  const sameSizeLabel = createElement("label.muted", null, sameSizeCheckbox, " Same size");
  const checkboxes = [foldCheckbox, sameSizeCheckbox];
  const expandButton = createElement("button", { type: "button", ariaExpanded: "false" }, "More filters");
  expandButton.onclick = () => {
    expandButton.ariaExpanded = String(element.classList.toggle("expanded"));
  };
  const controlContainer = createElement("div.filter-controls");
  const element = createElement(
    "form.row.filters",
    { ariaLabel: "Filters" },
    controlContainer,
    expandButton,
    sameSizeLabel,
    foldLabel,
  );
  /** @type {(HTMLInputElement | HTMLSelectElement)[] | undefined} */
  let controls;

  element.onsubmit = (event) => event.preventDefault();
  element.onchange = () => {
    const values = Object.fromEntries((controls ?? []).map(({ name, value }) => [name, value]));
    for (const { name, checked } of checkboxes) values[name] = checked ? "true" : "";
    onChange(values);
  };

  function copyValuesFromUrl() {
    const query = new URLSearchParams(location.search);
    for (const checkbox of checkboxes) checkbox.checked = Boolean(query.get(checkbox.name));
    for (const control of controls ?? []) {
      const value = query.get(control.name) ?? "";
      // Assigning even an equal value can move the caret.
      if (control.value !== value) control.value = value;
    }
  }

  /** @param {Api.Filter[]} filters */
  function addControls(filters) {
    if (controls) return;
    controls = filters.map(createControl);
    setChildren(controlContainer, controls);
    copyValuesFromUrl();
  }

  return {
    element,
    /**
     * Show the URL's values. Call this before sending the search: later, it would overwrite what was typed meanwhile.
     * @param {{canFold: boolean, hasSize: boolean}} options
     */
    syncWithUrl({ canFold, hasSize }) {
      sameSizeLabel.hidden = !hasSize;
      foldLabel.hidden = !canFold;
      copyValuesFromUrl();
      if (!controls)
        fetchFilters().then(addControls, (error) => setChildren(controlContainer, createErrorAlert(error)));
    },
  };
}

/** @param {Api.Filter} filter */
function createControl({ name, type, label, description, choices, is_advanced }) {
  const properties = { name, title: description, ariaLabel: label, className: is_advanced ? "advanced" : "" };
  if (choices.length) {
    const options = choices.map((choice) => new Option(choice, choice));
    return createElement("select", properties, new Option(`Any ${label.toLowerCase()}`, ""), options);
  }
  const numberProperties = type === "integer" && { type: "number", min: "0" };
  return createElement("input", { ...properties, ...numberProperties, placeholder: label });
}
