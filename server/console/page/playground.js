// The page for trying a model. Each model has a few trials, which keep their state while the page
// is open.

import { call, pathOf } from "./api.js";
import { chatTrial } from "./chat.js";
import { byId, element, followList, setText } from "./dom.js";
import { describe, kindOf } from "./format.js";
import { formTrial, runner } from "./forms.js";
import { refresh, server } from "./server.js";
import { trialsFor } from "./tasks.js";

export const PLAYGROUND = "#/try/";

export const linkTo = (name) => PLAYGROUND + encodeURIComponent(name);

export const canTry = ({ state }) => state === "READY" || state === "STANDBY";

function createPanel(model) {
  const trials = trialsFor(model);
  const made = [];
  const body = element("div");

  function choose(index) {
    made[index] ??= (trials[index].isChat ? chatTrial : formTrial)(model.name, trials[index]);
    buttons.forEach((button, which) => {
      button.ariaPressed = String(which === index);
    });
    body.replaceChildren(made[index].node);
    made[index].update();
    chosen = made[index];
  }

  let chosen;
  const buttons = trials.map(({ title }, index) =>
    element("button", { type: "button", onclick: () => choose(index) }, title),
  );
  const facts = element("p.quiet");
  const heading = element(
    "div.heading",
    {},
    element("h1", { tabindex: -1 }, model.name),
    facts,
    buttons.length > 1 &&
      element("div.switch", { role: "group", "aria-label": "What to try" }, buttons),
  );
  choose(0);

  function update(latest) {
    setText(facts, describe(latest));
    chosen.update();
  }
  return { node: element("section", {}, heading, body), update };
}

// What a model on standby does is not known until it has been loaded, which any request sees to.
function createStandbyPanel({ name }) {
  const run = runner("Load it now", async (options) => {
    await call({ path: pathOf`v2/models/${name}` }, options);
    await refresh();
  });
  const heading = element("div.heading", {}, element("h1", { tabindex: -1 }, name));
  const text = element("p", {}, "This model is on standby, and loads when it is first used.");
  const form = element(
    "form.card.empty.standby",
    { onsubmit: run.onSubmit },
    text,
    run.problem,
    run.button,
  );
  return { node: element("section", {}, heading, form), update() {} };
}

const panels = new Map();
const nothing = element("p.card.empty");

const showChoices = followList(
  byId("choices"),
  ({ name }) => name,
  ({ name }) => {
    const task = element("span.quiet");
    const node = element("a", { href: linkTo(name) }, element("span.name", {}, name), " ", task);
    function update(model) {
      setText(task, kindOf(model) ?? "On standby");
      node.ariaCurrent = model.isChosen ? "page" : null;
    }
    return { node, update };
  },
);

// One for each name. Generators come first, and models of tensors last.
function offeredModels() {
  const byName = new Map(
    server.models
      .filter(canTry)
      .toReversed()
      .map((each) => [each.name, each]),
  );
  const rank = ({ task, origin }) => (task !== "text-generation") + !task + (origin === "built-in");
  return [...byName.values()].sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name));
}

function panelFor(model) {
  const key = `${kindOf(model)} ${model.pooling} ${model.name}`;
  if (!panels.has(key)) panels.set(key, (kindOf(model) ? createPanel : createStandbyPanel)(model));
  panels.get(key).update(model);
  return panels.get(key).node;
}

export function showPlayground() {
  const models = offeredModels();
  const isNamed = location.hash !== PLAYGROUND;
  const chosen = isNamed ? models.find(({ name }) => linkTo(name) === location.hash) : models[0];
  showChoices(models.map((model) => ({ ...model, isChosen: model === chosen })));

  setText(nothing, isNamed ? "That model is not loaded." : "No model is loaded.");
  const node = chosen ? panelFor(chosen) : nothing;
  if (byId("trial").firstChild === node) return;

  byId("trial").replaceChildren(node);
  byId("choices")
    .querySelector("[aria-current]")
    ?.scrollIntoView({ block: "nearest", inline: "center" });
}
