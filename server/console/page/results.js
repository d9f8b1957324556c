// How each kind of result is shown.

import { element, shape } from "./dom.js";
import { clock, count, percent, words } from "./format.js";

const COLORS = 6;
const MOST_BARS = 10;
const MOST_ELEMENTS = 64;

export const nothing = (text) => element("p.empty", {}, text);

// The same label gets the same class.
function palette() {
  const seen = new Map();
  return (label) => {
    if (!seen.has(label)) seen.set(label, seen.size);
    return `series-${(seen.get(label) % COLORS) + 1}`;
  };
}

// Rows of `{ label, score }`, best first. A full bar is 1, or the best score if that is more.
export function scores(rows, colorOf = () => "series-1") {
  const best = rows.toSorted((a, b) => b.score - a.score).slice(0, MOST_BARS);
  const full = Math.max(1, best[0]?.score ?? 0);
  const items = best.map(({ label, score }) => {
    const bar = element("span.filled");
    bar.style.width = `${(100 * Math.max(0, score)) / full}%`;
    const figure = element("span.number", {}, Number(score).toFixed(3));
    return element(
      `li.${colorOf(label)}`,
      {},
      element("span", {}, label),
      figure,
      element("span.track", {}, bar),
    );
  });
  const rest = rows.length - best.length;
  return element("ol.scores", {}, items, rest > 0 && element("li.quiet", {}, `and ${rest} more`));
}

// A text with spans of `{ start, end, label, score }` marked. The server counts code points.
export function marked(text, spans) {
  const characters = Array.from(text);
  const between = (start, end) => characters.slice(start, end).join("");
  const colorOf = palette();
  const parts = [];
  let done = 0;
  for (const { start, end, label, score } of spans.toSorted((a, b) => a.start - b.start)) {
    if (start < done) continue;
    const mark = element(`mark.${colorOf(label)}`, { title: percent(score) }, between(start, end));
    if (label) mark.append(element("small", {}, label));
    parts.push(between(done, start), mark);
    done = end;
  }
  return element("p.text.marked", {}, parts, between(done));
}

export function detections(file, objects) {
  const colorOf = palette();
  const picture = element("img", {
    alt: "The image, with a box around each object",
    src: URL.createObjectURL(file),
  });
  const frame = element("div.boxes", {}, picture);
  const list = objects.length > 0 ? scores(objects, colorOf) : nothing("It found no object.");

  picture.addEventListener("load", () => {
    URL.revokeObjectURL(picture.src);
    const across = (pixels) => `${(100 * pixels) / picture.naturalWidth}%`;
    const down = (pixels) => `${(100 * pixels) / picture.naturalHeight}%`;
    for (const { label, box } of objects) {
      const node = element(
        `div.box.${colorOf(label)}`,
        { "aria-hidden": "true" },
        element("span", {}, label),
      );
      node.style.left = across(box.xmin);
      node.style.top = down(box.ymin);
      node.style.width = across(box.xmax - box.xmin);
      node.style.height = down(box.ymax - box.ymin);
      frame.append(node);
    }
  });
  return element("div.stack", {}, frame, list);
}

// Each element is a stroke, up or down from the middle.
export function vector(values) {
  const most = values.reduce((largest, value) => Math.max(largest, Math.abs(value)), 1e-30);
  const strokes = values.map(
    (value, index) => `M${index + 0.5},0V${(-value / most || 0).toFixed(3)}`,
  );
  const box = { viewBox: `0 -1 ${values.length} 2`, preserveAspectRatio: "none" };
  const plot = shape(
    "svg",
    { class: "vector series-1", "aria-hidden": "true", ...box },
    shape("path", { d: strokes.join("") }),
  );
  const length = Math.sqrt(values.reduce((sum, value) => sum + value * value, 0));
  const caption = `${count(values.length, "element")}, of length ${length.toFixed(3)}`;
  return element("div.stack", {}, plot, element("p.quiet", {}, caption));
}

export function transcript({ text, language, duration, segments }) {
  if (!text) return nothing("It heard no speech.");
  const rows = segments.map((each) =>
    element(
      "li",
      {},
      element("span.quiet.number", {}, clock(each.start)),
      element("span.text", {}, each.text.trim()),
    ),
  );
  const caption = element("p.quiet", {}, `${words(language)}, ${clock(duration)}`);
  return element("div.stack", {}, element("ol.segments", {}, rows), caption);
}

export function tensors({ outputs }) {
  const parts = outputs.map(({ name, datatype, shape: sizes, data }) => {
    const elements =
      data.slice(0, MOST_ELEMENTS).join(", ") + (data.length > MOST_ELEMENTS ? ", …" : "");
    const kind = element("span.quiet", {}, `${datatype} [${sizes.join(", ")}]`);
    return element(
      "div",
      {},
      element("p", {}, element("b", {}, name), " ", kind),
      element("p.text.code", {}, elements),
    );
  });
  return element("div.stack", {}, parts);
}
