// Numbers and names, as people read them.

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const twoDecimals = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

export const amount = (value) => (Math.abs(value) < 1 ? twoDecimals : threeDigits).format(value);

export const count = (value, noun) =>
  `${value.toLocaleString("en")} ${noun}${value === 1 ? "" : "s"}`;

export const percent = (share) => `${amount(share * 100)}%`;

export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let power = 0;
  while (value / 1024 ** power >= 1000 && power < units.length - 1) power++;
  return `${amount(value / 1024 ** power)} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${amount(seconds * 1000)} ms`;
  if (seconds < 120) return `${amount(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function clock(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

// "text-ranking" and "READY" become "Text ranking" and "Ready".
export function words(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).toLowerCase().replaceAll("-", " ");
}

// A model with neither is not in memory, and its kind is not known.
export const kindOf = ({ task, precision }) => (task ? words(task) : precision && "Tensors");

export function describe(model) {
  const facts = [
    kindOf(model),
    model.precision !== "auto" && model.precision,
    model.task?.endsWith("feature-extraction") && model.width && `${model.width} wide`,
    model.limits?.context_tokens && `context of ${count(model.limits.context_tokens, "token")}`,
  ];
  return facts.filter(Boolean).join(" · ");
}
