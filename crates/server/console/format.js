// Figures and data as text.

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const TIME_UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
const SIZE_UNITS = [[2 ** 40, "TiB"], [2 ** 30, "GiB"], [2 ** 20, "MiB"], [2 ** 10, "KiB"], [1, "B"]];
/** Characters that show as nothing, or that reorder the text around them. */
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

export const whole = (number) => (number == null ? UNKNOWN : WHOLE.format(number));
export const compact = (number) => (number == null ? UNKNOWN : COMPACT.format(number));
export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const bytes = (size) => inUnits(size, SIZE_UNITS);
export const duration = (seconds) => inUnits(seconds, TIME_UNITS);

function inUnits(amount, units) {
  const [size, unit] = units.find(([size]) => amount >= size) ?? units.at(-1);
  const scaled = amount / size;
  return `${whole(Number(scaled.toFixed(scaled < 10 ? 1 : 0)))} ${unit}`;
}

/** How far a watermark, in microseconds, trails the server's clock. */
export function delay(watermark, now) {
  return watermark == null ? UNKNOWN : duration(Math.max(0, now - watermark / 1e6));
}

/** The mean of the last few samples, which is steadier than one. */
export function recent(history, key) {
  const samples = history.slice(-3);
  return Math.round(sum(samples, (sample) => sample[key]) / Math.max(1, samples.length));
}

export const sum = (items, read) => items.reduce((total, item) => total + (read(item) ?? 0), 0);

export function printable(text) {
  return text.replace(INVISIBLE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
