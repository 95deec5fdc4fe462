// Makes the fields for a job's parameters and options from the JSON Schemas that the service serves.

import { connection } from "./connection.js";
import * as kinds from "./field-kinds.js";
import { timeLimit } from "./field-time-limit.js";
import { amounts, label, plain } from "./format.js";
import { read } from "./resources.js";

// The schemas of these options do not say how a person would enter them.
const OPTION_KINDS = { scheduled_at: kinds.dateAndTime, time_limit: timeLimit, budget: kinds.budget };
const OPTION_HINTS = { scheduled_at: kinds.zoneHint(), after: "Its id or its number.", budget: "Such as usd=100." };
const STRING_FORMATS = {
  date: kinds.date,
  time: kinds.isoTime,
  "date-time": kinds.dateAndTime,
  "date-time-local": kinds.wallTime,
};
const YES_OR_NO = kinds.choice([
  [true, "Yes"],
  [false, "No"],
]);

export const readContract = () => read("contract", "openapi.json", { version: "fixed" });

/** Read the job classes. Editing their code leaves no event, so they are read again when the user comes back. */
export const readJobClasses = (version = "fixed") =>
  read("classes", "v1/job-classes", { version: `${version} ${connection.returns}` });

/**
 * Return the fields of the options that a job of this kind can take. A form for something new gives the class's
 * `defaults`, and a form that changes something gives its `current` options.
 */
export function optionFields(contract, jobKind, { defaults, current }) {
  const { schemas } = contract.components;
  const root = { ...schemas[current ? "OptionChanges" : "Options"], $defs: schemas };
  return propertiesOf(root)
    .filter(([key]) => key !== "concurrency" || jobKind === "RequestJob")
    .map(([key, schema]) => {
      const declared = schemas.Options.properties[key];
      const usual = defaults ? defaults[key] : declared.default;
      return {
        ...fieldOf(key, { ...schema, default: usual }, current, OPTION_KINDS[key]),
        name: `option.${key}`,
        title: key === "scheduled_at" ? "Not before" : label(key),
        hint: [declared.description, OPTION_HINTS[key]].filter(Boolean).join(" "),
        isChangeable: Boolean(schema["x-changeable"]),
        ...(key === "budget" && { placeholder: amounts(usual) }),
      };
    });
}

/** Return the fields of a class's parameters. A form that changes them gives the `current` ones. */
export function parameterFields(jobClass, current) {
  return propertiesOf(jobClass.params).map(([key, schema]) => {
    const required = jobClass.params.required?.includes(key);
    const field = fieldOf(key, { ...schema, required }, current);
    const hints = [required && "Required.", schema.description, field.kind === kinds.dateAndTime && kinds.zoneHint()];
    // The name has the class in it, so that what was typed for one class is never sent to another.
    return { ...field, name: `param.${jobClass.name}.${key}`, title: key, hint: hints.filter(Boolean).join(" ") };
  });
}

function fieldOf(key, schema, current, kind = kindOf(schema, current?.[key])) {
  const isChoice = kind === YES_OR_NO || schema.enum;
  // An empty field shows what it stands for. In a form that changes something, that is null wherever null is allowed.
  const meansNull = current && schema.isNullable && schema.default !== null;
  const usual = kind === YES_OR_NO ? { true: "Yes", false: "No" }[schema.default] : plain(schema.default);
  const unchosen = schema.required ? "Choose…" : `Default${usual ? ` (${usual})` : ""}`;
  const whenEmpty = isChoice ? unchosen : usual || (kind === kinds.json && "JSON");
  return {
    key,
    kind,
    required: schema.required && !meansNull,
    default: schema.default,
    current: current?.[key],
    initial: kind === kinds.checkbox ? schema.default : undefined,
    emptied: current && (schema.isNullable ? null : schema.default),
    placeholder: meansNull ? "None" : whenEmpty,
    // A bound of 2^53 or more arrives as raw JSON, which only `plain` can turn into text.
    attributes: { min: plain(schema.minimum) || null, max: plain(schema.maximum) || null },
  };
}

function kindOf(schema, current) {
  if (schema.enum) return kinds.choice(schema.enum.map((value) => [value, plain(value)]));
  // A checkbox has no way to show that nothing has been chosen.
  if (schema.type === "boolean") return schema.isNullable || schema.required ? YES_OR_NO : kinds.checkbox;
  if (schema.type === "string") return STRING_FORMATS[schema.format] ?? kinds.textLike(current);
  if (schema.type === "integer") return kinds.integer;
  if (schema.type === "number") return kinds.decimal;
  return isNumberOrText(schema) ? kinds.numberOrText : kinds.json;
}

/** Tell whether a field takes either a number or text, as rate_limit does. */
function isNumberOrText(schema) {
  const isNumber = (member) => ["number", "integer"].includes(member.type);
  const isText = (member) => member.type === "string" || member.enum?.every((choice) => typeof choice === "string");
  return schema.anyOf?.length === 2 && schema.anyOf.some(isNumber) && schema.anyOf.some(isText);
}

const propertiesOf = (root) => Object.entries(root.properties ?? {}).map(([key, each]) => [key, resolve(each, root)]);

/** Return a schema with its reference followed, and with `isNullable` in place of null among its types. */
function resolve(schema, root) {
  if (schema.$ref) return { ...root.$defs[schema.$ref.split("/").at(-1)], ...schema };
  if (!schema.anyOf) return schema;
  const { anyOf, ...rest } = schema;
  const members = anyOf.filter((member) => member.type !== "null").map((member) => resolve(member, root));
  const isNullable = members.length < anyOf.length;
  return members.length === 1 ? { ...members[0], ...rest, isNullable } : { ...rest, anyOf: members, isNullable };
}
