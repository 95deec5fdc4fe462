// The field for a time limit: a choice of its type, and then the fields that this type needs.

import { dateAndTime, decimal, timeOfDay, timeZone, zoneHint } from "./field-kinds.js";
import { duration, moment } from "./format.js";
import { field as labelled, select } from "./parts.js";

const TYPES = [
  ["None", "No limit"],
  ["Fixed", "A length of time"],
  ["Until", "Until a moment"],
  ["Window", "Daily hours"],
];

const PARTS = {
  Fixed: [{ key: "minutes", title: "Minutes", kind: decimal, required: true }],
  Until: [{ key: "at", title: "Stop at", kind: dateAndTime, required: true, hint: zoneHint() }],
  Window: [
    { key: "from", title: "Window opens", kind: timeOfDay, required: true },
    { key: "to", title: "Window closes", kind: timeOfDay, required: true },
    { key: "timezone", title: "Window's time zone", kind: timeZone, placeholder: "The service's" },
  ],
};

export const timeLimit = {
  toEntry: (limit) => ({
    type: limit?.type ?? "",
    minutes: limit?.seconds ? String(limit.seconds / 60) : "",
    at: dateAndTime.toEntry(limit?.at),
    from: limit?.from ?? "",
    to: limit?.to ?? "",
    timezone: limit?.timezone ?? "",
  }),

  toValue({ type, minutes, at, from, to, timezone }) {
    if (type === "Fixed") return { type, seconds: minutes * 60 };
    if (type === "Until") return { type, at: dateAndTime.toValue(at) };
    if (type === "Window") return { type, from, to, timezone: timezone.trim() || null };
    return type ? { type } : null;
  },

  draw(field, attributes, entry, enter) {
    const oninput = (event) => enter({ ...entry, type: event.target.value });
    const choices = field.default
      ? [["", describeTimeLimit(field.default)], ...TYPES]
      : [["", "No limit"], ...TYPES.slice(1)];
    const parts = (PARTS[entry.type] ?? []).map((part) => {
      const partAttributes = { name: `time_limit.${part.key}`, required: part.required };
      return part.kind.draw(part, partAttributes, entry[part.key], (text) => enter({ ...entry, [part.key]: text }));
    });
    return [labelled(field.title, select({ oninput, ...attributes }, choices, entry.type), field.hint), parts];
  },
};

export function describeTimeLimit(limit) {
  if (limit.type === "Fixed") return duration(limit.seconds);
  if (limit.type === "Until") return `Until ${moment(limit.at)}`;
  return limit.type === "Window" ? `${limit.from} to ${limit.to} ${limit.timezone ?? ""}`.trim() : "No limit";
}
