// Calls the server's public routes, with the user's key.
//
// A request is a plain object, from which curl.js also makes the equal command:
//
//   path     relative to the server's root, so that a proxy may add a prefix
//   method   by default POST if there is a body, and else GET
//   json     the body. If its `inputs` is a File, that goes as a string, in base64
//   jsonText or that body as the user has written it, in which large integers stay exact
//   file     or a File, as the whole body
//   form     or the fields of a form
//   streams  whether the reply is server-sent events

const KEY_ITEM = "tensord-key";

export const getKey = () => sessionStorage.getItem(KEY_ITEM) ?? "";
export const setKey = (key) => sessionStorage.setItem(KEY_ITEM, key);

export const urlOf = (request) => new URL(`../${request.path}`, document.baseURI).href;

// Slashes are encoded too, since a name such as "org/embed" would else be read as another route.
export function pathOf(parts, ...names) {
  return String.raw(parts, ...names.map(encodeURIComponent));
}

// Each API has its own form for a refusal.
const messageOf = (body) => body?.error?.message ?? body?.error ?? body?.message;

// JSON.parse() would refuse a number that is not finite, and round a long integer. So those become
// strings.
export function parse(text) {
  const stringOrOdd = /"[^"\\]*(?:\\.[^"\\]*)*"|(NaN|-?Infinity|(?<![\d.])-?\d{16,}(?![\d.e]))/g;
  return JSON.parse(text.replace(stringOrOdd, (match, odd) => (odd ? `"${odd}"` : match)));
}

function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function bodyOf({ json, jsonText, file, form }) {
  if (form) {
    const data = new FormData();
    for (const [name, value] of Object.entries(form)) if (value) data.append(name, value);
    return data;
  }
  if (!json && jsonText === undefined) return file;

  const inputs = json?.inputs instanceof File ? await base64Of(json.inputs) : json?.inputs;
  return new Blob([jsonText ?? JSON.stringify({ ...json, inputs })], { type: "application/json" });
}

// Gives the response, or throws. `key` stands in for the user's.
async function send(request, { signal, key = getKey() } = {}) {
  const body = await bodyOf(request);
  const options = {
    method: request.method ?? (body ? "POST" : "GET"),
    headers: new Headers(key ? { Authorization: `Bearer ${key}` } : {}),
    body,
    cache: "no-store",
    signal,
  };
  const response = await fetch(urlOf(request), options).catch((error) => {
    throw signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;

  const refusal = await response.json().catch(() => null);
  throw new Error(messageOf(refusal) ?? `The server answered ${response.status}.`);
}

export const textOf = async (request, options) => (await send(request, options)).text();
export const call = async (request, options) => parse(await textOf(request, options));

// The data of each server-sent event. One that tells of a failure is thrown.
export async function* events(request, options) {
  const reader = (await send(request, options)).body
    .pipeThrough(new TextDecoderStream())
    .getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (!line.startsWith("data: ") || line === "data: [DONE]") continue;
      const data = parse(line.slice("data: ".length));
      if (data.error) throw new Error(messageOf(data));
      yield data;
    }
  }
}
