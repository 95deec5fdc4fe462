// The API reference page, which is generated from openapi.json.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { label, plain } from "./format.js";
import { card, facts, table } from "./parts.js";

const contract = await get("openapi.json");
const schemas = contract.components.schemas;

function typeOf(schema) {
  if (schema.$ref) {
    const name = schema.$ref.split("/").at(-1);
    const items = name.startsWith("Listing") && schemas[name].properties.items.items;
    return items
      ? ["page of ", typeOf(items)]
      : h("a", { href: `#${name}`, onclick: () => (document.getElementById(name).open = true) }, name);
  }
  if (schema.anyOf) return schema.anyOf.map((option, place) => [place > 0 && " | ", typeOf(option)]);
  if (schema.enum) return schema.enum.map(plain).join(" | ");
  if (schema.items) return ["list of ", typeOf(schema.items)];
  return schema.type ?? "any";
}

function fields(rows) {
  const notes = ({ schema, required }) =>
    [required && "Required.", schema.description, schema.default != null && `Default: ${plain(schema.default)}`]
      .filter(Boolean)
      .join(" ");
  const columns = [
    ["Name", (row) => h("code", row.name)],
    rows[0]?.in && ["In", (row) => row.in],
    ["Type", (row) => typeOf(row.schema), "prose"],
    ["Notes", notes, "prose"],
  ];
  return rows.length > 0 && table(columns, rows, (row) => row.name);
}

const content = (holder) =>
  holder?.content && Object.keys(holder.content).length
    ? Object.entries(holder.content).map(([type, { schema }]) =>
        h("div", type === "application/json" && schema ? typeOf(schema) : type),
      )
    : null;

function operation({ path, method, ...details }) {
  const [status, answer] = Object.entries(details.responses)[0];
  return h(
    "details",
    h(
      "summary.wraps",
      h("code", h("span.method", method.toUpperCase()), path),
      h("span.muted.optional", ` · ${details.summary.replaceAll("`", "")}`),
    ),
    h(
      "div.stack",
      h("p", details.description),
      fields(details.parameters),
      facts([
        ["Body", content(details.requestBody)],
        [`Answer ${status}`, content(answer) ?? "Nothing"],
      ]),
      h("div"),
    ),
  );
}

function model([name, schema]) {
  const rows = Object.entries(schema.properties ?? {}).map(([name, inner]) => ({
    name,
    schema: inner,
    required: schema.required?.includes(name),
  }));
  return h(
    "details",
    { id: name },
    h("summary", h("code", name)),
    h("div.stack", schema.description && h("p", schema.description), fields(rows) || h("p", typeOf(schema))),
  );
}

const operations = Object.entries(contract.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, details]) => ({ path, method, ...details })),
);
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
patch(
  document.getElementById("header"),
  h("a.brand", { href: "./" }, h("img", { src: "assets/icon.svg", alt: "", width: 24, height: 24 }), "Batchwright"),
  h("nav", h("a", { href: "./" }, "Dashboard"), h("a", { href: "openapi.json" }, "openapi.json")),
);
patch(
  document.getElementById("main"),
  h("h1", `API reference, version ${contract.info.version}`),
  h(
    "p",
    "Send ",
    h("code", "Authorization: Bearer <token>"),
    ". A page is ",
    h("code", '{"items": […], "next": cursor}'),
    ", and a refusal is a ",
    typeOf({ $ref: "Problem" }),
    ".",
  ),
  [...Map.groupBy(operations, (each) => each.tags[0])].map(([tag, group]) => card(label(tag), group.map(operation))),
  card(
    "Types",
    Object.entries(schemas)
      .filter(([name]) => !name.startsWith("Listing"))
      .sort()
      .map(model),
  ),
);
