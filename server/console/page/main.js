// The console's frame: which page shows, the server's health, and the user's key.

import { getKey, setKey } from "./api.js";
import { byId, dialogForm, setText, showText } from "./dom.js";
import { words } from "./format.js";
import { showOverview } from "./overview.js";
import { PLAYGROUND, showPlayground } from "./playground.js";
import { askAccess, keyHasChanged, mayDo, onUpdate, refresh, server } from "./server.js";

const keyDialog = byId("key-dialog");
const keyForm = dialogForm(keyDialog, submitKey);
const keyProblem = keyForm.querySelector(".problem");
let hasAskedForKey = false;

function offerKey() {
  hasAskedForKey = true;
  keyForm.reset();
  keyForm.elements.forget.hidden = !getKey();
  showText(keyProblem, null);
  keyDialog.showModal();
}

function useKey(key) {
  setKey(key);
  keyDialog.close();
  keyHasChanged();
}

async function submitKey() {
  const key = keyForm.elements.key.value.trim();
  try {
    if (!/^[!-~]+$/.test(key)) throw new Error("A key is one word of ASCII characters.");

    // Where only admins need a key, any other is of no use.
    const [{ client, admin }, keyless] = await Promise.all([
      askAccess({ key }),
      askAccess({ key: "" }),
    ]);
    const wanted = keyless.client.allowed ? admin : client;
    if (!wanted.allowed) throw new Error(wanted.needs_key ? "The key is wrong." : wanted.reason);
    useKey(key);
  } catch (error) {
    showText(keyProblem, error.message);
  }
}

function health() {
  if (server.access && !mayDo("client")) return "locked";
  return server.outage ? "offline" : (server.status?.state ?? "online");
}

function showFrame() {
  byId("health").dataset.state = health();
  setText(byId("health"), words(health()));

  const needsKey = server.access?.client.needs_key;
  showText(byId("outage"), needsKey ? "This server needs a key." : server.outage);
  byId("open-key").hidden = !getKey() && !needsKey && !server.access?.admin.needs_key;
  if (needsKey && !hasAskedForKey) offerKey();
}

function show() {
  const isTrying = location.hash.startsWith(PLAYGROUND);
  const isKnown = Boolean(server.models && server.status && server.access);
  showFrame();
  for (const [page, isShown] of [
    ["overview", !isTrying],
    ["playground", isTrying],
  ]) {
    byId(page).hidden = !isShown || !server.models;
    byId(`to-${page}`).ariaCurrent = isShown ? "page" : null;
  }
  if (isKnown) (isTrying ? showPlayground : showOverview)();
}

byId("open-key").addEventListener("click", offerKey);
keyForm.elements.forget.addEventListener("click", () => useKey(""));
addEventListener("hashchange", () => {
  show();

  // The keyboard goes on from the chosen model, and not through the list of the others.
  if (location.hash.length > PLAYGROUND.length) byId("trial").querySelector("h1")?.focus();
});
onUpdate(show);
refresh();
