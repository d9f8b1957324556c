// Reads /metrics, and keeps the last minutes of it.

export const HISTORY_MS = 120_000;

// Rates are means over this long, or a few requests a second would be all spikes.
const SMOOTHING_MS = 4000;

const SAMPLE = /^tensord_(\w+)\{model="((?:[^"\\]|\\.)*)",version="(\d+)"(.*)\} (\S+)$/gm;
const isCounter = (name) => /_(total|sum|count|bucket)( |$)/.test(name);

// For each version of each model, its values by name. A bucket's name ends with its bound.
function parse(text) {
  const versions = new Map();
  for (const [, name, label, version, others, value] of text.matchAll(SAMPLE)) {
    const key = `${version} ${label}`;
    if (!versions.has(key)) versions.set(key, { model: label.replace(/\\(.)/g, "$1"), values: {} });
    const bound = /,le="([^"]*)"$/.exec(others)?.[1];
    versions.get(key).values[bound ? `${name} ${bound}` : name] = Number(value);
  }
  return versions;
}

function addTo(sums, values) {
  for (const [name, value] of Object.entries(values)) sums[name] = (sums[name] ?? 0) + value;
  return sums;
}

// Each counter's increase, and each gauge's value. Counts start anew when a model is loaded again.
function changeFrom(before, values) {
  const names = Object.keys(values);
  const hasRestarted = names.some((name) => isCounter(name) && values[name] < before[name]);
  const base = (name) => (isCounter(name) && !hasRestarted ? (before[name] ?? 0) : 0);
  return Object.fromEntries(names.map((name) => [name, values[name] - base(name)]));
}

// One moment of a chart. A value that it cannot tell is NaN.
class Reading {
  constructor(steps) {
    this.time = steps.at(-1).time;
    this.isAfterGap = steps.at(-1).isAfterGap;
    this.latest = steps.at(-1).values;
    this.sums = steps.reduce((sums, step) => addTo(sums, step.values), {});
    this.seconds = steps.reduce((seconds, step) => seconds + step.seconds, 0);
  }

  gauge = (name) => this.latest[name] ?? Number.NaN;
  rate = (name) => this.sums[name] / this.seconds;
  mean = (sum, count) => (this.sums[count] > 0 ? this.sums[sum] / this.sums[count] : Number.NaN);

  // Interpolated within a bucket, as by Prometheus's histogram_quantile().
  quantile(histogram, share) {
    const rank = share * this.sums[`${histogram}_count`];
    if (!(rank > 0)) return Number.NaN;

    let [lower, below] = [0, 0];
    for (const [name, count] of Object.entries(this.sums)) {
      if (!name.startsWith(`${histogram}_bucket `)) continue;
      const upper = Number(name.split(" ")[1]);
      if (Number.isNaN(upper)) break;
      if (count >= rank) return lower + ((upper - lower) * (rank - below)) / (count - below);
      [lower, below] = [upper, count];
    }
    return lower;
  }
}

export class History {
  #steps = [];
  #last = null;
  #isAfterGap = false;

  add(text, time) {
    const versions = parse(text);
    if (this.#last) {
      const changes = [...versions].map(([key, { model, values }]) => ({
        model,
        values: changeFrom(this.#last.versions.get(key)?.values ?? {}, values),
      }));
      const seconds = (time - this.#last.time) / 1000;
      const all = changes.reduce((sums, { values }) => addTo(sums, values), {});
      this.#steps = this.#steps.filter((step) => step.time > time - HISTORY_MS);
      this.#steps.push({ time, seconds, changes, all, isAfterGap: this.#isAfterGap });
      this.#isAfterGap = false;
    }
    this.#last = { time, versions };
  }

  // Nothing is known of the time until the next add().
  interrupt() {
    this.#last = null;
    this.#isAfterGap = true;
  }

  // Of one model, or with "" of all together.
  readings(model) {
    const valuesOf = (step) =>
      step.changes.reduce(
        (sums, each) => (each.model === model ? addTo(sums, each.values) : sums),
        {},
      );
    const steps = this.#steps.map((step) => ({
      ...step,
      values: model ? valuesOf(step) : step.all,
    }));
    return steps.map(
      ({ time }) =>
        new Reading(steps.filter((step) => step.time <= time && step.time > time - SMOOTHING_MS)),
    );
  }

  // The latest value of a metric, for one version of a model.
  latest(model, version, name) {
    return this.#last?.versions.get(`${version} ${model.replace(/["\\]/g, "\\$&")}`)?.values[name];
  }
}
