// The kinds of form field. An entry is what the control holds, which is mostly text, and a value is what the API takes.
// Each kind has `toEntry(value)`, `toValue(entry)`, and `draw(field, attributes, entry, enter)`.

import { h } from "./dom.js";
import { amounts, localZone, plain } from "./format.js";
import { parse } from "./json.js";
import { field as labelled, select } from "./parts.js";

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const DATE_AND_TIME = /^(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d(?::\d\d)?)$/;

/** Return a kind that is one input element of a type. */
function inputKind(type, { toEntry = plain, toValue = (entry) => entry, ...fixedAttributes } = {}) {
  function draw(field, attributes, entry, enter) {
    const oninput = (event) => enter(event.target.value);
    const own = { type, value: entry, placeholder: field.placeholder, oninput };
    return labelled(field.title, h("input", { ...own, ...fixedAttributes, ...attributes }), field.hint);
  }
  return { toEntry, toValue, draw };
}

/** Return the number that was typed, with all of its digits. Forms that JSON lacks, such as .5 and +5, are mended. */
function toNumber(entry) {
  const [, sign, whole, fraction, exponent] = /^([-+]?)0*(\d*)\.?(\d*)(.*)$/.exec(entry);
  return parse(`${sign === "-" ? "-" : ""}${whole || 0}${fraction && `.${fraction}`}${exponent}`);
}

const withSeconds = (entry) => (entry.split(":").length === 2 ? `${entry}:00` : entry);
const isNumber = (entry) => NUMBER.test(entry.trim());

export const text = inputKind("text");
export const date = inputKind("date");
export const timeOfDay = inputKind("time");
export const isoTime = inputKind("time", { toValue: withSeconds });
export const integer = inputKind("number", { toValue: (entry) => toNumber(entry.replace(/\.0*$/, "")) });
export const decimal = inputKind("number", { toValue: toNumber, step: "any" });
export const numberOrText = inputKind("text", {
  // Digits after a leading zero are a code, such as 007, which would not survive as a number.
  toValue: (entry) => (isNumber(entry) && !/^\s*0\d/.test(entry) ? toNumber(entry.trim()) : entry.trim()),
});

/** A moment, which is entered in the browser's time zone. */
export const dateAndTime = inputKind("datetime-local", {
  toEntry(value) {
    if (!value) return "";
    const at = new Date(value);
    return new Date(at - at.getTimezoneOffset() * 60_000).toISOString().slice(0, 19).replace(/:00$/, "");
  },
  toValue(entry) {
    const value = new Date(entry).toISOString();
    if (dateAndTime.toEntry(value).slice(0, 16) === entry.slice(0, 16)) return value;
    throw new Error(`does not exist in ${localZone()}, where the clocks go forward then. Choose another time.`);
  },
  onpaste: pasteDateAndTime,
});

/** A date and time that is sent as it was entered, with no time zone. */
export const wallTime = inputKind("datetime-local", {
  toEntry: (value) => plain(value).slice(0, 19).replace(/:00$/, ""),
  toValue: withSeconds,
  onpaste: pasteDateAndTime,
});

/** Take text such as "2027-01-31 14:05", since browsers let nothing be pasted into this control. */
function pasteDateAndTime(event) {
  const [, day, time] = DATE_AND_TIME.exec(event.clipboardData.getData("text").trim()) ?? [];
  if (!day) return;
  event.target.value = `${day}T${time}`;
  event.target.dispatchEvent(new Event("input"));
}

export const zoneHint = () => `The time zone is ${localZone()}.`;

export const timeZone = {
  ...text,
  toValue: (entry) => entry.trim(),
  draw(field, attributes, entry, enter) {
    const id = `zones-${field.name}`;
    const element = text.draw(field, { ...attributes, list: id, autocomplete: "off" }, entry, enter);
    const zones = ["UTC", ...Intl.supportedValuesOf("timeZone")].map((value) => h("option", { value }));
    element.append(h("datalist", { id }, zones));
    return element;
  },
};

export const budget = inputKind("text", {
  toEntry: amounts,
  toValue(entry) {
    const pairs = entry.split(",").map((pair) => pair.split("=").map((part) => part.trim()));
    if (!pairs.every((pair) => pair.length === 2 && pair[0] && isNumber(pair[1]))) {
      throw new Error("takes names with amounts, such as usd=100, tokens=5000.");
    }
    return Object.fromEntries(pairs.map(([name, amount]) => [name, toNumber(amount)]));
  },
});

export const longText = {
  ...text,
  draw(field, attributes, entry, enter) {
    const own = { rows: 2, placeholder: field.placeholder, oninput: (event) => enter(event.target.value) };
    return labelled(field.title, h("textarea", { ...own, ...attributes }, entry), field.hint);
  },
};

/** Return the kind that edits this text without changing its line ends, as an input or a bare textarea would. */
export function textLike(current) {
  if (!/[\r\n]/.test(current ?? "")) return text;
  const lineEnd = /\r\n?|\n/.exec(current)[0];
  return { ...longText, toValue: (entry) => entry.replaceAll("\n", lineEnd) };
}

export const json = {
  takesNull: true,
  toEntry: (value) => JSON.stringify(value) ?? "",
  toValue(entry) {
    try {
      return isNumber(entry) ? toNumber(entry.trim()) : parse(entry);
    } catch {
      throw new Error("is not valid JSON. Text needs quotes.");
    }
  },
  draw: longText.draw,
};

export const shortJson = { ...json, draw: text.draw };

export const checkbox = {
  toEntry: Boolean,
  toValue: Boolean,
  draw(field, attributes, checked, enter) {
    const oninput = (event) => enter(event.target.checked);
    return labelled(field.title, h("input", { type: "checkbox", checked, oninput, ...attributes }), field.hint);
  },
};

/** Return the kind of a choice among [value, text] pairs. With a placeholder, the field can also be left empty. */
export function choice(choices) {
  return {
    toEntry: (value) => (value == null ? "" : JSON.stringify(value)),
    toValue: parse,
    draw(field, attributes, entry, enter) {
      const options = choices.map(([value, title]) => [JSON.stringify(value), title]);
      if (field.placeholder) options.unshift(["", field.placeholder]);
      const oninput = (event) => enter(event.target.value);
      return labelled(field.title, select({ oninput, ...attributes }, options, entry), field.hint);
    },
  };
}
