// A trial of tasks.js: its form, the result, and the equal curl command.

import { events, parse, textOf } from "./api.js";
import { curlBox } from "./curl.js";
import { element, setText, showText } from "./dom.js";
import { duration } from "./format.js";

// A field is a function that gives `{ node, read }`. It may ask the server about the model.

function labelled(label, control, read) {
  return { node: element("label", {}, label, control), read };
}

export const line =
  (label, value = "", placeholder) =>
  () => {
    const input = element("input", { value, placeholder });
    return labelled(label, input, () => input.value);
  };

export const paragraph =
  (label, value = "", rows = 4) =>
  () => {
    const area = element("textarea", { rows }, value);
    return labelled(label, area, () => area.value);
  };

// A list, with an entry on each line.
export const lines = (label, values) => () => {
  const area = element("textarea", { rows: values.length + 1 }, values.join("\n"));
  const read = () => area.value.split("\n").filter((each) => each.trim());
  return labelled(`${label}, one on each line`, area, read);
};

// If it is empty, the request leaves it out.
export const number = (label, value, limits) => () => {
  const input = element("input", { type: "number", value, placeholder: "default", ...limits });
  return labelled(label, input, () => (input.value === "" ? undefined : input.valueAsNumber));
};

export function createFields(makers, model) {
  const fields = Object.entries(makers).map(([name, make]) => [name, make(model)]);
  return {
    nodes: fields.map(([, field]) => field.node),
    read: () => Object.fromEntries(fields.map(([name, field]) => [name, field.read()])),
  };
}

// A button that starts `work`, and stops it while it runs. `work` gets the options for api.js.
export function runner(label, work) {
  const button = element("button.primary", { type: "submit" }, label);
  const problem = element("p.problem", { role: "alert", hidden: true });
  let running = null;

  async function onSubmit(event) {
    event.preventDefault();
    if (running) return event.submitter === button && running.abort();

    running = new AbortController();
    setText(button, "Stop");
    showText(problem, null);
    try {
      await work({ signal: running.signal });
    } catch (error) {
      if (!running.signal.aborted) showText(problem, error.message);
    }
    running = null;
    setText(button, label);
  }
  return { button, problem, onSubmit, stop: () => running?.abort() };
}

export function formTrial(model, trial) {
  const fields = createFields(trial.fields, model);
  const curl = curlBox(() => trial.request(model, fields.read()));
  const timing = element("span.quiet");
  const placeholder = element("p.empty", {}, "The result will show here.");
  const result = element("div.result", { role: "status", "aria-label": "Result" }, placeholder);
  const raw = element("code");
  const rawText = element("pre", { tabindex: 0 }, raw);
  const details = element(
    "details",
    { hidden: true },
    element("summary", {}, "The reply as JSON"),
    rawText,
  );

  async function answer(request, values, options) {
    if (!request.streams) {
      const reply = await textOf(request, options);
      result.replaceChildren(trial.show(parse(reply), values));
      showText(raw, reply);
      details.hidden = false;
      return;
    }
    const { node, add } = trial.showStream(values);
    result.replaceChildren(node);
    for await (const data of events(request, options)) add(data);
  }

  const run = runner("Run", async (options) => {
    const values = fields.read();
    const start = performance.now();
    result.replaceChildren();
    result.ariaBusy = "true";
    details.hidden = true;
    setText(timing, "");
    try {
      await answer(trial.request(model, values), values, options);
      setText(timing, duration((performance.now() - start) / 1000));
    } finally {
      result.ariaBusy = "false";
    }
  });

  function onKey(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  }

  const buttons = element(
    "div.buttons",
    {},
    element("span.quiet.shortcut", {}, "Ctrl+Enter"),
    run.button,
  );
  const listeners = { onsubmit: run.onSubmit, oninput: curl.update, onkeydown: onKey };
  const form = element("form.card", listeners, fields.nodes, buttons);
  const title = element("div.title", {}, element("h3", {}, trial.outcome), timing);
  const output = element("section.card.output", {}, title, run.problem, result, details);
  return { node: element("div.trial", {}, form, output, curl.node), update: curl.update };
}
