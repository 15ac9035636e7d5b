// The HTTP API reference, rendered from the OpenAPI description.

import { fetchOpenApi, getReferenceName, resolveSchema } from "../api.js";
import { createElement, createTable, renderInlineCode } from "../dom.js";

/** @import { Content } from "../dom.js" */

export async function renderReferenceView() {
  const openApi = await fetchOpenApi();
  const link = createElement("a", { href: "/openapi.json" }, "the OpenAPI description");
  return [
    createElement("h1", null, "HTTP API"),
    createElement("p.lead", null, "This page uses only these routes. Programs can read ", link, "."),
    Object.entries(openApi.paths).map(([path, operations]) =>
      Object.entries(operations).map(([method, operation]) =>
        createOperationPanel(openApi, `${method.toUpperCase()} ${path}`, operation),
      ),
    ),
  ];
}

/**
 * @param {OpenApi.Document} openApi
 * @param {string} route The method and path.
 * @param {OpenApi.Operation} operation
 */
function createOperationPanel(openApi, route, { summary, description = "", parameters = [], requestBody, responses }) {
  /** @type {(body: OpenApi.Body | undefined, location: string) => Content[][]} */
  const createBodyRows = (body, location) =>
    Object.values(body?.content ?? {})
      .flatMap(({ schema }) => Object.entries(resolveSchema(openApi, schema).properties ?? {}))
      .map(([name, schema]) => createFieldRow(openApi, name, location, schema, schema.description));
  const rows = [
    ...parameters.map((parameter) =>
      createFieldRow(openApi, parameter.name, parameter.in, parameter.schema, parameter.description),
    ),
    ...createBodyRows(requestBody, "body"),
    ...createBodyRows(responses[200] ?? responses[201], "response"),
  ];
  return createElement(
    "details.panel",
    null,
    createElement(
      "summary",
      null,
      createElement("code", null, route),
      createElement("span.muted", null, ` ${summary}`),
    ),
    createElement("p", null, renderInlineCode(description)),
    createTable(["Name", "In", "Type", ""], rows),
  );
}

/**
 * @param {OpenApi.Document} openApi
 * @param {string} name
 * @param {string} location
 * @param {OpenApi.Schema} schema
 */
function createFieldRow(openApi, name, location, schema, description = "") {
  return [createElement("code", null, name), location, formatType(openApi, schema), renderInlineCode(description)];
}

/**
 * @param {OpenApi.Document} openApi
 * @param {OpenApi.Schema} schema
 * @returns {string | undefined}
 */
function formatType(openApi, schema) {
  return (
    resolveSchema(openApi, schema).enum?.join(" | ") ??
    getReferenceName(schema) ??
    schema.anyOf?.map((alternative) => formatType(openApi, alternative)).join(" or ") ??
    (schema.items ? `list of ${formatType(openApi, schema.items)}` : schema.type)
  );
}
