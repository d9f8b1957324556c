// The first page: the charts, and the table of models.

import { changes, loadAsItIs, offerLoad, offerUnload, progressBar } from "./changes.js";
import { showCharts } from "./charts.js";
import { byId, element, followList, setText, showText } from "./dom.js";
import { bytes, describe, duration, words } from "./format.js";
import { canTry, linkTo } from "./playground.js";
import { mayDo, server } from "./server.js";

// The reason of a model that is unavailable because it was asked to be.
const UNLOADED = "unloaded";

const hasFailed = ({ reason }) => Boolean(reason) && reason !== UNLOADED;

function stateOf(model) {
  if (model.state !== "UNAVAILABLE") return model.state.toLowerCase();
  return hasFailed(model) ? "failed" : "unloaded";
}

// Only where the name does not tell it.
const sourceOf = ({ name, origin, source }) => origin !== "repository" && source !== name && source;

function createRow() {
  let model;
  const isLoaded = () => model.state === "READY";
  const toggle = () =>
    changes.has(model.name) || (isLoaded() ? offerUnload(model) : loadAsItIs(model.name));

  const name = element("span.name");
  const version = element("span.tag");
  const facts = element("div.quiet");
  const reason = element("div.reason");
  const progress = progressBar();
  const state = element("span.state");
  const memory = element("td.number.memory");
  const requests = element("td.number.requests");
  const tryLink = element("a.button.small", {}, "Try");
  const settings = element(
    "button.small",
    { type: "button", onclick: () => offerLoad(model) },
    "Settings",
  );
  const power = element("button.small.power", { type: "button", onclick: toggle });

  function update(latest) {
    model = latest;
    setText(name, model.name);
    showText(version, model.version && model.version !== "1" ? `version ${model.version}` : null);
    showText(facts, [describe(model), sourceOf(model)].filter(Boolean).join(" · "));
    showText(reason, hasFailed(model) ? model.reason : null);
    progress.update(changes.get(model.name) ?? model.progress);
    state.dataset.state = stateOf(model);
    setText(state, words(stateOf(model)));
    setText(memory, isLoaded() && model.memory_bytes ? bytes(model.memory_bytes) : "");

    const served = server.history.latest(model.name, model.version, "requests_succeeded_total");
    setText(requests, served?.toLocaleString("en") ?? "");

    tryLink.hidden = !canTry(model);
    tryLink.href = linkTo(model.name);
    settings.hidden = !mayDo("admin") || model.origin === "built-in";
    power.hidden = !mayDo("control");
    power.ariaDisabled = String(changes.has(model.name));
    setText(power, isLoaded() ? "Unload" : "Load");
    for (const action of [tryLink, settings, power])
      action.ariaLabel = `${action.textContent} ${model.name}`;
  }

  const node = element(
    "tr",
    {},
    element("th", { scope: "row" }, name, " ", version, facts, reason, progress.node),
    element("td", {}, state),
    memory,
    requests,
    element("td.actions", {}, tryLink, settings, power),
  );
  return { node, update };
}

// A model's first row keeps its key when the version changes, and so keeps the focus.
function withKeys(models) {
  const seen = new Map();
  return models.map((model) => {
    seen.set(model.name, (seen.get(model.name) ?? 0) + 1);
    return { ...model, key: `${seen.get(model.name)} ${model.name}` };
  });
}

const showRows = followList(byId("models"), ({ key }) => key, createRow);
const showChoices = followList(
  byId("charted"),
  (name) => name,
  (name) => ({
    node: element("option", { value: name }, name || "All models"),
  }),
);

function listedModels() {
  const isKnown = (name) => server.models.some((model) => model.name === name);
  const awaited = [...changes.keys()].filter((name) => !isKnown(name));
  const models = [...server.models, ...awaited.map((name) => ({ name, state: "LOADING" }))];
  const isBuiltIn = (model) => model.origin === "built-in";
  return models
    .filter((model) => byId("shows-built-in").checked || !isBuiltIn(model))
    .sort((a, b) => isBuiltIn(a) - isBuiltIn(b) || a.name.localeCompare(b.name));
}

function showFacts({ version, devices, uptime_seconds: uptime, memory }) {
  const facts = [
    `Version ${version}`,
    devices?.join(", "),
    uptime && `up ${duration(Math.ceil(uptime))}`,
  ];
  setText(byId("facts"), facts.filter(Boolean).join(" · "));

  const budget = memory?.budget_bytes
    ? `of a budget of ${bytes(memory.budget_bytes)}`
    : "in memory";
  setText(byId("memory"), memory ? `${bytes(memory.model_bytes)} ${budget}` : "");
}

export function showOverview() {
  const models = listedModels();
  const ready = models.filter((model) => model.state === "READY");
  showFacts(server.status);
  showChoices(["", ...new Set(ready.map((model) => model.name))]);
  showCharts(server.history.readings(byId("charted").value));

  showRows(withKeys(models));
  byId("overview").classList.toggle("for-admin", mayDo("admin"));
  byId("no-models").hidden = models.length > 0;
  byId("open-load").hidden = !mayDo("admin");
  byId("not-admin").hidden = mayDo("admin");
}

byId("charted").addEventListener("change", showOverview);
byId("shows-built-in").addEventListener("change", showOverview);
byId("open-load").addEventListener("click", () => offerLoad());
