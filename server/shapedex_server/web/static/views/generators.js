// Edit a generator script with a live preview, and train it as a class.

import { fetchGeneratorClasses, sendRequest } from "../api.js";
import { createElement, createErrorAlert, renderAsync, setChildren } from "../dom.js";
import { formatNumber } from "../format.js";
import { buildUrl, navigateTo } from "../navigation.js";
import { createViewer } from "../viewer.js";
import { renderMatches } from "./matches.js";

/** @import { ViewContext } from "../navigation.js" */

const PREVIEW_DEBOUNCE_MS = 250;
const SLIDER_STEP_COUNT = 100;
const TEMPLATE_SCRIPT = `// Build with box, cylinder, sphere, ellipsoid, extrude, revolve, tube,
// loft, move, mirror and transform. Y is up.
const shapeName = () => "stool";

const shapeDomain = () => [
  [0.8, 2, "height"],
  [0.4, 0.7, "seat radius"],
  [3, 5.99, "legs"],
];

function shape([height, radius, legs]) {
  const legCount = Math.floor(legs);
  const buildLeg = (_, index) => {
    const angle = (2 * Math.PI * index) / legCount;
    const getPoint = (r, y) => [r * Math.cos(angle), y, r * Math.sin(angle)];
    return tube([getPoint(radius, 0), getPoint(0.65 * radius, height)], 0.05);
  };
  const seat = move(cylinder(radius, 0.1), 0, height, 0);
  return [seat, Array.from({ length: legCount }, buildLeg)];
}
`;

/** @param {string} className */
async function fetchScript(className) {
  /** @type {{script: string | null}} */
  const { script } = await sendRequest(`/api/classes/${encodeURIComponent(className)}`);
  return script ?? "";
}

/** @param {ViewContext} context */
export async function renderGeneratorsView({ query, signal }) {
  const selectedName = query.get("name") ?? "";
  const storageKey = `script:${selectedName}`;
  const classes = await fetchGeneratorClasses();
  const savedScript = selectedName ? await fetchScript(selectedName) : TEMPLATE_SCRIPT;
  const editor = createElement("textarea", {
    value: sessionStorage.getItem(storageKey) ?? savedScript,
    spellcheck: false,
    ariaLabel: "Script",
  });
  const viewer = createViewer(signal);
  const sliderContainer = createElement("div.sliders");
  const errorContainer = createElement("div");
  const matchContainer = createElement("div.matches");
  const trainButton = createElement("button.primary", { onclick: trainClass }, "Train and search");
  /** @type {Record<string, number>} */
  let parameters = {};
  /** @type {Api.Preview | undefined} */
  let lastPreview;
  /** @type {string | null} */
  let trainedName = null;
  let isPreviewRunning = false;
  let isPreviewStale = false;
  let debounceTimerId = 0;

  /** At most one request is in flight. Changes made meanwhile cause one more. */
  async function updatePreview() {
    isPreviewStale = isPreviewRunning;
    if (isPreviewRunning) return;
    isPreviewRunning = true;
    try {
      /** @type {Api.Preview} */
      const preview = await sendRequest("/api/generators/preview", { body: { script: editor.value, parameters } });
      viewer.showMesh(preview);
      setChildren(errorContainer);
      if (JSON.stringify(preview.domain) !== JSON.stringify(lastPreview?.domain)) {
        const sliders = preview.domain.map((parameter) =>
          createSlider(parameter, preview.parameters[parameter.name], setParameter),
        );
        setChildren(sliderContainer, sliders);
      }
      lastPreview = preview;
    } catch (error) {
      setChildren(errorContainer, createErrorAlert(error));
    }
    isPreviewRunning = false;
    if (isPreviewStale && !signal.aborted) updatePreview();
  }

  /** @type {(name: string, value: number) => void} */
  function setParameter(name, value) {
    parameters = { ...parameters, [name]: value };
    updatePreview();
  }

  async function trainClass() {
    const className = lastPreview?.name;
    const isUserClass = classes.some(({ name, source }) => name === className && source === "script");
    const needsConfirmation = isUserClass && className !== selectedName && className !== trainedName;
    if (needsConfirmation && !confirm(`Replace your class “${className}”?`)) return;
    trainButton.disabled = true;
    await renderAsync(matchContainer, "Generating samples and training. This takes a few seconds…", async () => {
      const replace = isUserClass || className === trainedName;
      /** @type {Api.Class} */
      const { name } = await sendRequest("/api/classes", { body: { script: editor.value, replace } });
      trainedName = name;
      return renderMatches(name);
    });
    trainButton.disabled = false;
    matchContainer.scrollIntoView({ block: "start", behavior: "smooth" });
  }

  function handleEdit() {
    sessionStorage.setItem(storageKey, editor.value);
    clearTimeout(debounceTimerId);
    debounceTimerId = setTimeout(updatePreview, PREVIEW_DEBOUNCE_MS);
  }

  function revertEdits() {
    editor.value = savedScript;
    handleEdit();
  }

  editor.oninput = handleEdit;
  updatePreview();
  const classSelect = createElement(
    "select",
    { ariaLabel: "Generator" },
    new Option("A new generator", ""),
    classes.map(({ name }) => createElement("option", { selected: name === selectedName }, name)),
  );
  classSelect.onchange = () => navigateTo(buildUrl("/generators", { name: classSelect.value }));
  const revertButton = createElement("button", { onclick: revertEdits }, "Undo my edits");
  const toolbar = createElement("div.row", null, classSelect, revertButton, trainButton);
  const previewPane = createElement("div", null, viewer.element, errorContainer, sliderContainer);
  return [
    createElement("div.row.heading", null, createElement("h1", null, "Generators"), toolbar),
    createElement("div.split.editor", null, editor, previewPane),
    matchContainer,
  ];
}

/**
 * @param {Api.Parameter} parameter
 * @param {number} initialValue
 * @param {(name: string, value: number) => void} onInput
 */
function createSlider({ name, low, high }, initialValue, onInput) {
  const output = createElement("output", null, formatNumber(initialValue));
  const input = createElement("input", {
    type: "range",
    min: String(low),
    max: String(high),
    step: String((high - low) / SLIDER_STEP_COUNT),
    value: String(initialValue),
    ariaLabel: name,
  });
  input.oninput = () => {
    output.value = formatNumber(input.valueAsNumber);
    onInput(name, input.valueAsNumber);
  };
  return createElement("label", null, createElement("span", null, name), input, output);
}
