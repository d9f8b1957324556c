// What the page knows of the server, which it asks again each second while it can be seen.

import { call, textOf } from "./api.js";
import { History } from "./metrics.js";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 15_000;
const BUILT_IN = ["attention", "bmm_rrr_k1_tanh", "matmul", "softmax"];

export const server = {
  access: null, // the reply of /access
  status: null, // that of /admin/status, or for a client only the version
  models: null, // as /admin/models has them, though a client sees less
  history: new History(),
  outage: null, // why all this is out of date
};

const listeners = [];
export const onUpdate = (listener) => listeners.push(listener);
export function announce() {
  for (const listener of listeners) listener();
}

export const mayDo = (right) => Boolean(server.access?.[right].allowed);
export const askAccess = (options) => call({ path: "access", method: "POST" }, options);

async function askAsAdmin(options) {
  const [status, { models }] = await Promise.all(
    ["admin/status", "admin/models"].map((path) => call({ path }, options)),
  );
  return { status, models };
}

async function askAsClient(options) {
  const [{ version }, index, { data }] = await Promise.all([
    server.status ?? call({ path: "v2" }, options),
    call({ path: "v2/repository/index", json: {} }, options),
    call({ path: "v1/models" }, options),
  ]);
  const traits = new Map(data.map((model) => [model.id, model]));
  const models = index.map((row) => ({
    // A model of tensors is the only kind that /v1/models leaves out.
    ...(row.state === "READY" && (traits.get(row.name) ?? { precision: "auto" })),
    ...row,
    state: row.state ?? "UNAVAILABLE",
    origin: BUILT_IN.includes(row.name) ? "built-in" : undefined,
  }));
  return { status: { version }, models };
}

async function ask() {
  const options = { signal: AbortSignal.timeout(TIMEOUT_MS) };
  if (!mayDo("client") || server.outage) server.access = await askAccess(options);
  if (!mayDo("client")) {
    server.status = server.models = null;
    throw new Error(server.access.client.reason);
  }

  const [answers, metrics] = await Promise.all([
    mayDo("admin") ? askAsAdmin(options) : askAsClient(options),
    textOf({ path: "metrics?names=prometheus" }, options),
  ]);
  Object.assign(server, answers);
  server.history.add(metrics, performance.now());
}

let timer;
let asking = Promise.resolve();

async function askAndPlan() {
  clearTimeout(timer);
  const start = performance.now();
  try {
    await ask();
    server.outage = null;
  } catch (error) {
    server.outage = error.name === "TimeoutError" ? "The server does not answer." : error.message;
    server.history.interrupt();
  }

  // A server that is slow to answer, as one with very many models is, gets asked less often.
  const wait = Math.min(TIMEOUT_MS, Math.max(INTERVAL_MS, 5 * (performance.now() - start)));
  if (!document.hidden) timer = setTimeout(refresh, wait);
  else server.history.interrupt();
  announce();
}

// Asks now, or once the questions that are under way have their answers.
export function refresh() {
  asking = asking.finally(askAndPlan);
  return asking;
}

export function keyHasChanged() {
  asking = asking.finally(() => {
    server.access = server.status = null;
  });
  return refresh();
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
