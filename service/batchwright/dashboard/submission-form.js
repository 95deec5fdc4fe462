// The fields of a submission: a class's parameters, from its schema, and the options.

import { parse } from "./api.js";
import { h } from "./dom.js";
import { label, plain } from "./format.js";
import { field, select } from "./parts.js";

const OPTIONS = {
  batch_size: { type: "integer", description: "Records in a chunk" },
  threads: { type: "integer", description: "Chunks that run side by side" },
  concurrency: { type: "integer", description: "Requests of a chunk that run at once" },
  max_attempts: { type: "integer", description: "Tries for each request" },
  max_failures: { type: "integer", description: "Fail the job beyond this many" },
  rate_limit: { type: "number", description: "Requests a second" },
  pause_after: { type: "integer", description: "Requests to run before it waits for approval" },
  lock: { type: "string", description: "Jobs with the same lock take turns" },
  after: { type: "string", description: "A job that must succeed first" },
  isolate: { type: "boolean", description: "Halve a failed chunk to find the bad records" },
  dry_run: { type: "boolean", description: "Run a sample and roll it all back" },
};

/** The schema of a field, past references and `| None`. */
function resolve(schema, root) {
  const options = schema.anyOf?.filter((option) => option.type !== "null");
  const inner = schema.$ref
    ? root.$defs[schema.$ref.split("/").at(-1)]
    : options?.length === 1
      ? resolve(options[0], root)
      : {};
  return { ...inner, ...schema };
}

function control(name, schema, required) {
  const placeholder = plain(schema.default);
  if (schema.enum)
    return select({ name, required }, [
      ["", placeholder || "Choose…"],
      ...schema.enum.map((value) => [JSON.stringify(value), plain(value)]),
    ]);
  if (schema.type === "boolean") return h("input", { name, type: "checkbox", checked: schema.default === true });
  if (schema.type === "string")
    return h("input", { name, required, placeholder, type: schema.format === "date" ? "date" : "text" });
  if (!["integer", "number"].includes(schema.type))
    return h("textarea", { name, required, placeholder: placeholder || "JSON", rows: 2 });
  return h("input", {
    name,
    required,
    placeholder,
    type: "number",
    step: schema.type === "number" && "any",
    min: schema.minimum,
    max: schema.maximum,
  });
}

/** What was filled in. A field that is left empty keeps its default. */
function read(form, prefix, schemas) {
  const entries = Object.entries(schemas).flatMap(([name, schema]) => {
    const { value, checked } = form.elements[prefix + name];
    if (schema.type === "boolean" && !schema.enum) return [[name, checked]];
    if (value === "") return [];
    try {
      return [[name, schema.type === "string" && !schema.enum ? value : parse(value)]];
    } catch {
      throw new Error(`${name} is not valid JSON.`);
    }
  });
  return Object.fromEntries(entries);
}

export function submissionForm(cls) {
  const properties = Object.entries(cls.params.properties ?? {});
  const params = Object.fromEntries(properties.map(([name, schema]) => [name, resolve(schema, cls.params)]));
  const offered = Object.entries(OPTIONS).filter(([name]) => name !== "concurrency" || cls.kind === "RequestJob");
  const options = Object.fromEntries(
    offered.map(([name, schema]) => [name, { ...schema, default: cls.options[name] }]),
  );
  const fields = (prefix, schemas, title, required = []) =>
    Object.entries(schemas).map(([name, schema]) =>
      field(
        title(name),
        control(prefix + name, schema, required.includes(name)),
        schema.description ?? (required.includes(name) && "Required"),
      ),
    );

  return {
    parameters: properties.length
      ? h("div.fields", { "data-key": `${cls.name} parameters` }, fields("param.", params, String, cls.params.required))
      : h("p.muted", "It has no parameters."),

    options: h(
      "details",
      { "data-key": `${cls.name} options` },
      h("summary", "Options"),
      h(
        "div.fields",
        fields("option.", options, label),
        field("Time limit", h("input", { name: "minutes", type: "number", min: 0, step: "any" }), "Minutes"),
      ),
    ),

    read(form) {
      const minutes = form.elements.minutes.value;
      const limit = minutes && { time_limit: { type: "Fixed", seconds: minutes * 60 } };
      return { job: cls.name, params: read(form, "param.", params), ...read(form, "option.", options), ...limit };
    },
  };
}
