// Loads and unloads models, and has the dialogs for that.

import { call, events, pathOf } from "./api.js";
import { curlBox } from "./curl.js";
import { byId, dialogForm, element, setText, showText } from "./dom.js";
import { bytes, words } from "./format.js";
import { announce, mayDo, onUpdate, refresh, server } from "./server.js";

// The progress of each change that this page has asked for, by the model's name.
export const changes = new Map();

export function progressBar() {
  const bar = element("progress", { "aria-label": "Progress" });
  const text = element("span.quiet");
  const node = element("div.progress", { hidden: true }, bar, text);

  function update(progress) {
    node.hidden = !progress;
    if (!progress) return;

    const { phase, file, done_bytes: done, total_bytes: total } = progress;
    if (total > 0) bar.value = done / total;
    else bar.removeAttribute("value");
    const share = total > 0 ? `: ${bytes(done)} of ${bytes(total)}` : "";
    setText(text, `${words(phase)}${file ? ` ${file}` : ""}${share}`);
  }
  return { node, update };
}

async function track(name, phase, change) {
  const report = (progress) => {
    changes.set(name, progress);
    announce();
  };
  showText(byId("change-failure"), null);
  report({ phase });
  try {
    await change(report);
  } finally {
    await refresh();
    changes.delete(name);
    announce();
  }
}

const showFailure = (error) => showText(byId("change-failure"), error.message);

// A client that may load models has only Triton's routes for it.
const repositoryCall = (name, verb) =>
  call({ path: pathOf`v2/repository/models/${name}/${verb}`, json: {} });

const loadRequest = (name, settings) => ({
  path: pathOf`admin/models/${name}/load_stream`,
  json: settings,
  streams: true,
});

function load(name, settings = {}) {
  return track(name, "loading", async (report) => {
    if (!mayDo("admin")) return repositoryCall(name, "load");
    for await (const data of events(loadRequest(name, settings))) if (data.phase) report(data);
  });
}

export const loadAsItIs = (name) => load(name).catch(showFailure);

// Unloading

const unloadDialog = byId("unload-dialog");
let unloadedName;

dialogForm(unloadDialog, () => {
  const name = unloadedName;
  const request = { path: pathOf`admin/models/${name}`, method: "DELETE" };
  unloadDialog.close();
  track(name, "unloading", () =>
    mayDo("admin") ? call(request) : repositoryCall(name, "unload"),
  ).catch(showFailure);
});

export function offerUnload({ name, origin }) {
  unloadedName = name;
  const sequel = origin === "admin" ? "The daemon then forgets it." : "No file is deleted.";
  setText(byId("unload-title"), `Unload ${name}?`);
  setText(byId("unload-note"), `Its requests finish first, and new ones are refused. ${sequel}`);
  unloadDialog.showModal();
}

// Loading, with settings

const loadDialog = byId("load-dialog");
const loadForm = dialogForm(loadDialog, submitLoad);
const fields = loadForm.elements;
const problem = loadForm.querySelector(".problem");
const progress = progressBar();
const curl = curlBox(() => loadRequest(fields.model.value.trim() || "NAME", readSettings()));

// What the dialog is open for: the model's settings until now, and the name of a load under way.
let opening = { settings: {} };

// A key that the user has deleted goes as null, which takes it away.
function readSettings() {
  const settings = Object.fromEntries(Object.keys(opening.settings).map((key) => [key, null]));
  for (const line of fields.settings.value.split("\n").map((each) => each.trim())) {
    const [, key, value] = /^([^=]+?)\s*=\s*(.*)$/.exec(line) ?? [];
    if (line === "" || line.startsWith("#")) continue;
    if (!key) throw new Error(`"${line}" is not of the form "key = value".`);
    if (settings[key] && key !== "device") throw new Error(`${key} is set twice.`);
    settings[key] = settings[key] ? `${settings[key]},${value}` : value;
  }
  return settings;
}

async function submitLoad() {
  const mine = opening;
  if (mine.name) return;

  showText(problem, null);
  mine.name = fields.model.value.trim();
  try {
    await load(mine.name, readSettings());
    if (opening === mine) loadDialog.close();
  } catch (error) {
    if (opening === mine && loadDialog.open) showText(problem, error.message);
    else showFailure(error);
  }
  mine.name = null;
  announce();
}

function noteFor(model) {
  if (model) return "It loads anew with these, and takes over with no request lost.";
  if (server.status.allows_pull) return "A model that is not in the cache is downloaded.";
  return "Without --allow-pull, the daemon loads only what is on its disk or in the hub's cache.";
}

// Without a model, it asks for a new one.
export function offerLoad(model) {
  opening = { settings: model?.settings ?? {} };
  const lines = Object.entries(opening.settings).map(([key, value]) => `${key} = ${value}\n`);
  fields.model.value = model?.name ?? "";
  fields.model.readOnly = Boolean(model);
  fields.settings.value = lines.join("");
  setText(byId("load-title"), model ? "Change a model's settings" : "Load a model");
  setText(fields.load, model ? "Apply" : "Load");
  setText(byId("load-note"), noteFor(model));
  showText(problem, null);
  curl.update();
  announce();

  loadDialog.showModal();
  (model ? fields.settings : fields.model).focus();
}

problem.before(progress.node);
loadForm.append(curl.node);
loadForm.addEventListener("input", curl.update);
onUpdate(() => {
  progress.update(changes.get(opening.name));
  fields.load.ariaDisabled = String(Boolean(opening.name));
});
