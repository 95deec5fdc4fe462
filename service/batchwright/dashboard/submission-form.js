// The form fields for a job's parameters and options. Both are generated from JSON Schemas that the service serves.

import { parse } from "./api.js";
import { h } from "./dom.js";
import { label, plain } from "./format.js";
import { field, select } from "./parts.js";

/** Return the schema of each job option, by name. With "OptionChanges", return only the changeable options. */
export async function loadOptionSchemas(get, typeName = "Options") {
  const { schemas } = (await get("openapi.json")).components;
  return propertiesOf({ ...schemas[typeName], $defs: schemas });
}

/** Return the fields for submitting a job of a class, and a `read` function that turns them into a submission. */
export function submissionForm(jobClass, optionSchemas) {
  const params = propertiesOf(jobClass.params);
  // The New job page has its own field for scheduled_at, and a schedule cannot take that option.
  const { scheduled_at, time_limit, ...generated } = optionsFor(jobClass.kind, optionSchemas);
  const options = mapValues(generated, (schema, name) => ({ ...schema, default: jobClass.options[name] }));

  return {
    parameters: Object.keys(params).length
      ? h(
          "div.fields",
          { "data-key": `${jobClass.name} parameters` },
          fields("param.", params, String, { required: jobClass.params.required }),
        )
      : h("p.muted", "It has no parameters."),

    options: h(
      "details",
      { "data-key": `${jobClass.name} options` },
      h("summary", "Options"),
      h(
        "div.fields",
        fields("option.", options, label),
        field("Time limit", h("input", { name: "option.time_limit", type: "number", min: 0, step: "any" }), "Minutes"),
      ),
    ),

    read(form) {
      const minutes = form.elements["option.time_limit"].value;
      return {
        job: jobClass.name,
        params: readFields(form, "param.", params),
        ...readFields(form, "option.", options),
        ...(minutes && { time_limit: { type: "Fixed", seconds: minutes * 60 } }),
      };
    },
  };
}

/** Return the fields for changing a job's options, and a `read` function that turns them into the changes. */
export function changeForm(job, changeableSchemas) {
  // A field of minutes could not show a time limit that is a moment or a daily window, and saving would erase it.
  const { time_limit, ...options } = optionsFor(job.kind, changeableSchemas);
  return {
    fields: fields("option.", options, label, { values: job.options }),
    // Emptying a field clears its option.
    read: (form) => ({ ...mapValues(options, () => null), ...readFields(form, "option.", options) }),
  };
}

/** Return the schemas of the options that a job of this kind can take. */
function optionsFor(kind, schemas) {
  const { concurrency, ...forEveryKind } = schemas;
  return kind === "RequestJob" ? schemas : forEveryKind;
}

const mapValues = (object, change) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]));

const propertiesOf = (root) => mapValues(root.properties ?? {}, (schema) => resolve(schema, root));

/** Return a field's schema with its reference followed, and with null removed from the types that it allows. */
function resolve(schema, root) {
  if (schema.$ref) return { ...root.$defs[schema.$ref.split("/").at(-1)], ...schema };
  if (!schema.anyOf) return schema;
  const { anyOf, ...rest } = schema;
  const members = anyOf.filter((member) => member.type !== "null").map((member) => resolve(member, root));
  return members.length === 1 ? { ...members[0], ...rest } : { ...rest, anyOf: members };
}

/** Tell whether a field takes either a number or text, as rate_limit does. */
function isNumberOrText(schema) {
  const isNumber = (member) => ["number", "integer"].includes(member.type);
  const isText = (member) => member.type === "string" || member.enum?.every((choice) => typeof choice === "string");
  return schema.anyOf?.length === 2 && schema.anyOf.some(isNumber) && schema.anyOf.some(isText);
}

/** Return a labelled field for each schema. A control's name is the schema's name after `prefix`. */
function fields(prefix, schemas, titleOf, { required = [], values = {} } = {}) {
  return Object.entries(schemas).map(([name, schema]) =>
    field(
      titleOf(name),
      control(prefix + name, schema, required.includes(name), values[name]),
      schema.description ?? (required.includes(name) && "Required"),
    ),
  );
}

/** Return the form control that suits a schema. A value with no control of its own is typed as JSON. */
function control(name, schema, required, current) {
  const placeholder = plain(schema.default);
  if (schema.enum) {
    const choices = schema.enum.map((choice) => [JSON.stringify(choice), plain(choice)]);
    return select({ name, required }, [["", placeholder || "Choose…"], ...choices], JSON.stringify(current));
  }
  if (schema.type === "boolean")
    return h("input", { name, type: "checkbox", checked: (current ?? schema.default) === true });
  const attributes = { name, required, placeholder, value: plain(current) };
  if (schema.type === "string" || isNumberOrText(schema))
    return h("input", { ...attributes, type: schema.format === "date" ? "date" : "text" });
  if (!["integer", "number"].includes(schema.type))
    return h("textarea", { name, required, placeholder: placeholder || "JSON", rows: 2 }, plain(current));
  return h("input", {
    ...attributes,
    type: "number",
    step: schema.type === "number" && "any",
    // A bound of 2^53 or more arrives as raw JSON, which only `plain` can turn into text.
    min: plain(schema.minimum) || null,
    max: plain(schema.maximum) || null,
  });
}

/** Return the values that were filled in, by name. An empty field is left out, so that it keeps its default. */
function readFields(form, prefix, schemas) {
  const entries = Object.entries(schemas).flatMap(([name, schema]) => {
    const { value, checked } = form.elements[prefix + name];
    if (schema.type === "boolean" && !schema.enum) return [[name, checked]];
    if (value === "") return [];
    if (schema.type === "string" && !schema.enum) return [[name, value]];
    if (isNumberOrText(schema)) return [[name, Number.isFinite(Number(value)) ? Number(value) : value]];
    try {
      return [[name, parse(value)]];
    } catch {
      throw new Error(`${name} is not valid JSON.`);
    }
  });
  return Object.fromEntries(entries);
}
