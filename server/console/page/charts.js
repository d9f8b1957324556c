// The live charts. The first series of each is its headline.

import { byId, element, followList, setText, shape } from "./dom.js";
import { amount, duration, percent } from "./format.js";
import { HISTORY_MS } from "./metrics.js";

const shareOfCache = (name) => (at) => at.gauge(name) / at.gauge("max_kv_cache_bytes");

// `least` is the lowest top of the scale, so that a trickle does not look like a flood.
const CHARTS = [
  {
    title: "Requests a second",
    format: amount,
    least: 1,
    series: [
      { name: "succeeded", value: (at) => at.rate("requests_succeeded_total") },
      { name: "failed", value: (at) => at.rate("requests_failed_total"), isBad: true },
    ],
  },
  {
    title: "Latency",
    format: duration,
    least: 0.001,
    series: [
      { name: "mean", value: (at) => at.mean("request_seconds_total", "requests_succeeded_total") },
      { name: "p95 computing", value: (at) => at.quantile("compute_seconds", 0.95) },
      { name: "p95 queued", value: (at) => at.quantile("queue_seconds", 0.95) },
    ],
  },
  {
    title: "Queue",
    format: amount,
    least: 5,
    series: [
      { name: "waiting", value: (at) => at.gauge("queued_requests") },
      { name: "running", value: (at) => at.gauge("running_requests") },
    ],
  },
  {
    title: "Items in a batch",
    format: amount,
    least: 2,
    series: [{ name: "mean", value: (at) => at.mean("batch_items_sum", "batch_items_count") }],
  },
  {
    title: "Tokens a second",
    format: amount,
    least: 10,
    isForGenerators: true,
    series: [
      { name: "generated", value: (at) => at.rate("output_tokens_total") },
      { name: "of prompts", value: (at) => at.rate("prompt_tokens_total") },
    ],
  },
  {
    title: "Key/value cache",
    format: percent,
    least: 0.01,
    isForGenerators: true,
    series: [
      { name: "in use", value: shareOfCache("kv_cache_used_bytes") },
      { name: "kept for reuse", value: shareOfCache("kv_cache_idle_bytes") },
    ],
  },
];

// A new page shows this much time, and then more as it has more.
const LEAST_SPAN_MS = 30_000;

// The next of 1, 2, 5, 10, 20...
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value * (1 - 1e-9));
}

// The stretches of a line that have no gap, each as its points.
function stretchesOf(readings, values, place) {
  const stretches = [[]];
  readings.forEach((reading, index) => {
    const isKnown = Number.isFinite(values[index]);
    if (!isKnown || reading.isAfterGap) stretches.push([]);
    if (isKnown) stretches.at(-1).push(place(reading.time, values[index]));
  });
  return stretches.filter((points) => points.length > 0);
}

// "h0" makes a lone point show as a dot.
const lineThrough = (points) => `M${points.join("L")}h0`;
const areaUnder = (points) => `M${points.join("L")}V100H${points[0][0]}z`;

function createChart({ title, format, least, series }) {
  const colorOf = ({ isBad }, index) => (isBad ? "bad" : `series-${index + 1}`);
  const lines = series.map((each, index) =>
    shape("path", { class: `line ${colorOf(each, index)}` }),
  );
  const area = shape("path", { class: "area series-1" });
  const cursor = shape("path", { class: "cursor" });
  const figures = series.map(() => element("b"));
  const [top, left, right] = ["top", "left", "right"].map((side) => element(`span.tick.${side}`));

  let readings = [];
  let values = series.map(() => []);
  let xOf = () => 0;
  let pointedX = null; // from 0 to 100, while the pointer is over the plot

  function showFigures() {
    const distance = (reading) => Math.abs(xOf(reading.time) - (pointedX ?? 100));
    const distances = readings.map(distance);
    const index = distances.indexOf(Math.min(...distances));
    figures.forEach((figure, which) => {
      const value = values[which][index];
      setText(figure, Number.isFinite(value) ? format(value) : "–");
    });

    const isPast = pointedX !== null && index < readings.length - 1;
    cursor.setAttribute("d", isPast ? `M${xOf(readings[index].time)},0V100` : "");
    const age = isPast && Math.round((readings.at(-1).time - readings[index].time) / 1000);
    setText(right, isPast ? `${age} s ago` : "now");
  }

  function update(chart) {
    readings = chart.readings;
    values = series.map(({ value }) => readings.map(value));
    const most = roundUp(Math.max(least, ...values.flat().filter(Number.isFinite)));
    const end = readings.at(-1)?.time ?? 0;
    const span = Math.min(HISTORY_MS, Math.max(LEAST_SPAN_MS, end - (readings[0]?.time ?? 0)));
    xOf = (time) => 100 - (100 * (end - time)) / span;

    const place = (time, value) => [xOf(time).toFixed(2), (100 - (100 * value) / most).toFixed(2)];
    series.forEach(({ isBad }, index) => {
      const isIdle = isBad && !values[index].some((value) => value > 0);
      const stretches = isIdle ? [] : stretchesOf(readings, values[index], place);
      lines[index].setAttribute("d", stretches.map(lineThrough).join(""));
      if (index === 0) area.setAttribute("d", stretches.map(areaUnder).join(""));
    });
    setText(top, format(most));
    setText(left, `${Math.round(span / 1000)} s ago`);
    showFigures();
  }

  function point(event) {
    const { x, width } = plot.getBoundingClientRect();
    pointedX = event.type === "pointerleave" ? null : (100 * (event.clientX - x)) / width;
    showFigures();
  }

  const plot = shape(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    shape("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }),
    area,
    lines.toReversed(),
    cursor,
  );
  const [headline, ...legend] = series.map((each, index) =>
    element(`${index ? "li" : "p"}.${colorOf(each, index)}`, {}, figures[index], " ", each.name),
  );
  const node = element(
    "figure.card.chart",
    {},
    element("figcaption", {}, title),
    headline,
    element("ul", {}, legend),
    element("div.plot", { onpointermove: point, onpointerleave: point }, plot, top, left, right),
  );
  return { node, update };
}

const showList = followList(byId("charts"), ({ title }) => title, createChart);

export function showCharts(readings) {
  const generates = Number.isFinite(readings.at(-1)?.gauge("max_kv_cache_bytes"));
  const charts = CHARTS.filter((chart) => generates || !chart.isForGenerators);
  showList(charts.map((chart) => ({ ...chart, readings })));
}
