// Reads JSON without changing users' numbers. JavaScript alone would turn 1.0 into 1, and round a long number.

// Under these names the service sends users' values, which the page shows or sends back, and never computes with.
const USERS_VALUES = new Set(["input", "params", "result", "key", "before", "after"]);

/** Parse JSON. A number that JavaScript would write in another way becomes raw JSON, which keeps its text. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context?.source && context.source !== String(value)
      ? JSON.rawJSON(context.source)
      : value,
  );

/** Parse an answer of the service. Its own numbers, such as rates and shares, are plain ones. */
export const parseAnswer = (text) => withPlainNumbers(parse(text));

function withPlainNumbers(value) {
  if (JSON.isRawJSON?.(value)) return /^-?\d+$/.test(value.rawJSON) ? value : Number(value.rawJSON);
  if (value === null || typeof value !== "object") return value;
  for (const [name, item] of Object.entries(value)) if (!USERS_VALUES.has(name)) value[name] = withPlainNumbers(item);
  return value;
}
