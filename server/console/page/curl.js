// The curl command that equals a request of api.js that has a body, for a POSIX shell.

import { getKey, urlOf } from "./api.js";
import { element, setText } from "./dom.js";

function quote(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

// JSON leaves these as they are, and a conversation may hold any. Pasted into a terminal, they would
// erase a quotation mark, or show the command in another order than it runs in.
const UNSAFE = /[\u007f-\u009f\p{Bidi_Control}]/gu;
const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
const quoteJson = (text) => quote(text.replace(UNSAFE, escaped));

// Alone, "-" would be the standard input.
const pathTo = (file) => (file.name.startsWith("-") ? `./${file.name}` : file.name);

function formOptions(form) {
  return Object.entries(form)
    .filter(([, value]) => value)
    .map(([name, value]) =>
      value instanceof File
        ? `-F ${quote(`${name}=@"${pathTo(value).replace(/["\\]/g, "\\$&")}"`)}`
        : `--form-string ${quote(`${name}=${value}`)}`,
    );
}

// A file in base64 is too long for an argument, so that body goes through a pipe.
function pipeFor({ inputs, ...others }) {
  const rest = JSON.stringify({ inputs: "", ...others }).slice('{"inputs":"'.length);
  const encoded = `"$(base64 < ${quote(pathTo(inputs))} | tr -d '\\n')"`;
  return `printf %s '{"inputs":"' ${encoded} \\\n  ${quoteJson(rest)} |\n`;
}

function commandFor(request) {
  const { json, jsonText = JSON.stringify(json), file, form, streams } = request;
  const isPiped = json?.inputs instanceof File;
  const lines = [`curl ${streams ? "-N " : ""}${quote(urlOf(request))}`];

  // The key itself is never shown, since a command gets pasted into chats and bug reports.
  if (getKey()) lines.push('-H "Authorization: Bearer $KEY"');
  if (jsonText !== undefined) {
    lines.push("-H 'Content-Type: application/json'");
    lines.push(isPiped ? "-d @-" : `--data-raw ${quoteJson(jsonText)}`);
  }
  if (file) lines.push(`--data-binary ${quote(`@${pathTo(file)}`)}`);
  if (form) lines.push(...formOptions(form));
  return (isPiped ? pipeFor(json) : "") + lines.join(" \\\n  ");
}

// `makeRequest` is asked anew at each update().
export function curlBox(makeRequest) {
  const code = element("code");
  const button = element("button.small", { type: "button", onclick: copy }, "Copy");

  // Browsers give the clipboard only to localhost and to pages that came over TLS.
  async function copy() {
    try {
      await navigator.clipboard.writeText(code.textContent);
      setText(button, "Copied");
    } catch {
      getSelection().selectAllChildren(code);
      setText(button, "Selected");
    }
    setTimeout(() => setText(button, "Copy"), 1500);
  }

  function update() {
    try {
      setText(code, commandFor(makeRequest()));
    } catch (error) {
      setText(code, `# ${error.message}`);
    }
  }

  const title = element("div.title", {}, element("h3", {}, "The same with curl"), button);
  const text = element("pre", { tabindex: 0, role: "group", "aria-label": "curl command" }, code);
  return { node: element("section.curl", {}, title, text), update };
}
