// What can be tried with a model of each task. A trial has:
//
//   title, outcome  what it is called, and what its result is called
//   fields          by name, from forms.js and files.js
//   request         makes a request of api.js, from the model's name and the fields' values
//   show            makes the result's node, from the reply and those values
//   showStream      in its place, for a streamed reply

import { call, pathOf } from "./api.js";
import { element } from "./dom.js";
import { image, recording } from "./files.js";
import { count } from "./format.js";
import { line, lines, number, paragraph } from "./forms.js";
import * as results from "./results.js";

const QUESTION = "Why is the sky blue?";
const DOCUMENTS = [
  "Bread needs yeast and time to rise.",
  "Air scatters blue light more than red.",
  "The sea looks blue on a clear day.",
];
const STORY =
  "Marie Curie left Warsaw in 1891 to study in Paris, where she later taught at the Sorbonne.";

const ownTask = (model, inputs, parameters) => ({
  path: pathOf`models/${model}`,
  json: { inputs, parameters },
});
const ownTaskOnFile = (model, { file }) => ({ path: pathOf`models/${model}`, file });

const sampling = {
  temperature: number("Temperature", undefined, { min: 0, step: "any" }),
  max_tokens: number("Most tokens", 256, { min: 1 }),
};

const chat = {
  title: "Chat",
  isChat: true,
  fields: { system: paragraph("System prompt", "", 3), ...sampling },
  request: (model, { system, conversation, ...settings }) => ({
    path: "v1/chat/completions",
    streams: true,
    json: {
      model,
      messages: system ? [{ role: "system", content: system }, ...conversation] : conversation,
      ...settings,
      stream: true,
      stream_options: { include_usage: true },
    },
  }),
};

function completion(title, outcome, text, showsPrompt) {
  return {
    title,
    outcome,
    fields: { prompt: paragraph("Prompt", text), ...sampling },
    request: (model, values) => ({
      path: "v1/completions",
      streams: true,
      json: { model, ...values, stream: true },
    }),
    showStream({ prompt }) {
      const node = element("p.text", {}, showsPrompt && element("span.prompt", {}, prompt));
      return { node, add: ({ choices }) => node.append(choices[0]?.text ?? "") };
    },
  };
}

const showWritten = ([reply]) => element("p.text", {}, Object.values(reply)[0]);

const summary = {
  title: "Summarize",
  outcome: "Summary",
  fields: { text: paragraph("Text", STORY, 8) },
  request: (model, { text }) => ownTask(model, text),
  show: showWritten,
};

const translation = {
  title: "Translate",
  outcome: "Translation",
  fields: {
    text: paragraph("Text", "The house is old."),
    src_lang: line("From", "en"),
    tgt_lang: line("To", "de"),
  },
  request: (model, { text, ...languages }) => ownTask(model, text, languages),
  show: showWritten,
};

const instruction = completion(
  "Instruct",
  "Reply",
  "translate English to German: The house is old.",
  false,
);

const similarity = {
  title: "Similarity",
  outcome: "Cosines",
  fields: { source_sentence: line("Text", QUESTION), sentences: lines("Others", DOCUMENTS) },
  request: (model, inputs) => ({ path: "similarity", json: { model, inputs } }),
  show: (cosines, { sentences }) =>
    results.scores(cosines.map((score, index) => ({ label: sentences[index], score }))),
};

function embedding(path, show) {
  return {
    title: "Vector",
    outcome: "Embedding",
    fields: { inputs: paragraph("Text", QUESTION) },
    request: (model, { inputs }) => ({ path, json: { model, inputs } }),
    show: ([first]) => show(first),
  };
}

const showTerms = (terms) =>
  results.scores(terms.map(({ index, value }) => ({ label: `Token ${index}`, score: value })));
const showTokenVectors = (rows) =>
  element("p", {}, `${count(rows.length, "vector")} of ${count(rows[0].length, "element")}`);

const reranking = {
  title: "Rerank",
  outcome: "Ranking",
  fields: { query: line("Query", QUESTION), texts: lines("Documents", DOCUMENTS) },
  request: (model, values) => ({ path: "rerank", json: { model, ...values } }),
  show: (ranking, { texts }) =>
    results.scores(ranking.map(({ index, score }) => ({ label: texts[index], score }))),
};

const classification = {
  title: "Classify",
  outcome: "Labels",
  fields: { text: paragraph("Text", "The film was a delight from start to end.") },
  request: (model, { text }) => ownTask(model, text),
  show: ([labels]) => results.scores(labels),
};

const zeroShot = {
  title: "Your own labels",
  outcome: "Labels",
  fields: {
    text: paragraph("Text", "My card was charged twice."),
    candidate_labels: lines("Labels", ["billing", "shipping", "praise"]),
  },
  request: (model, { text, ...parameters }) => ownTask(model, text, parameters),
  show: (labels) => results.scores(labels),
};

const entities = {
  title: "Entities",
  outcome: "Entities",
  fields: { text: paragraph("Text", STORY, 6) },
  request: (model, { text }) => ownTask(model, text, { aggregation_strategy: "first" }),
  show: (found, { text }) =>
    results.marked(
      text,
      found.map((each) => ({ ...each, label: each.entity_group })),
    ),
};

const answering = {
  title: "Answer",
  outcome: "Answer",
  fields: {
    question: line("Question", "Where did she study?"),
    context: paragraph("Text", STORY, 6),
  },
  request: (model, inputs) => ownTask(model, inputs),
  show: (found, { context }) =>
    element(
      "div.stack",
      {},
      results.scores([{ ...found, label: found.answer }]),
      results.marked(context, [found]),
    ),
};

const filling = {
  title: "Fill a gap",
  outcome: "Likeliest words",
  fields: {
    text: paragraph("Text, with the model's mask token", "The [MASK] of France is Paris."),
  },
  request: (model, { text }) => ownTask(model, text),
  show(reply) {
    const masks = Array.isArray(reply[0]) ? reply : [reply];
    const show = (words) =>
      results.scores(words.map((each) => ({ ...each, label: each.token_str })));
    return element("div.stack", {}, masks.map(show));
  },
};

const imageLabels = {
  title: "Classify",
  outcome: "Labels",
  fields: { file: image },
  request: ownTaskOnFile,
  show: (labels) => results.scores(labels),
};

const imageVector = {
  title: "Vector of an image",
  outcome: "Embedding",
  fields: { file: image },
  request: ownTaskOnFile,
  show: ([values]) => results.vector(values),
};

const captions = {
  title: "Your own labels",
  outcome: "Labels",
  fields: { file: image, candidate_labels: lines("Labels", ["a cat", "a flower", "a building"]) },
  request: (model, { file, ...parameters }) => ownTask(model, file, parameters),
  show: (labels) => results.scores(labels),
};

const detection = {
  title: "Detect",
  outcome: "Objects",
  fields: {
    file: image,
    threshold: number("Least score", undefined, { min: 0, max: 1, step: "any" }),
  },
  request: (model, { file, threshold }) =>
    threshold === undefined ? ownTaskOnFile(model, { file }) : ownTask(model, file, { threshold }),
  show: (objects, { file }) => results.detections(file, objects),
};

const transcription = {
  title: "Transcribe",
  outcome: "Transcript",
  fields: { file: recording, language: line("Language", "", "detected, or a code such as de") },
  request: (model, values) => ({
    path: "v1/audio/transcriptions",
    form: { model, ...values, response_format: "verbose_json" },
  }),
  show: results.transcript,
};

// Tensors

// An input that is larger is left for the user to fill in.
const MOST_SAMPLE_ELEMENTS = 4096;

function sampleInput({ name, datatype, shape }) {
  const sizes = shape.map((size) => (size < 0 ? 1 : size));
  const length = sizes.reduce((product, size) => product * size, 1);
  const value = { BYTES: "Hello", BOOL: true }[datatype] ?? 1;
  const data = length > MOST_SAMPLE_ELEMENTS ? [] : Array(length).fill(value);
  return JSON.stringify({ name, datatype, shape: sizes, data });
}

function tensorsField(model) {
  const area = element("textarea.code", { rows: 10, spellcheck: "false" });
  const fill = (text) => {
    area.value ||= text;
    area.dispatchEvent(new Event("input", { bubbles: true }));
  };
  call({ path: pathOf`v2/models/${model}` }).then(
    ({ inputs }) => fill(`{"inputs": [\n  ${inputs.map(sampleInput).join(",\n  ")}\n]}`),
    () => fill('{"inputs": []}'),
  );
  return {
    node: element("label", {}, "Request, in the Open Inference Protocol", area),
    read: () => area.value,
  };
}

const inference = {
  title: "Tensors",
  outcome: "Outputs",
  fields: { body: tensorsField },
  request: (model, { body }) => ({ path: pathOf`v2/models/${model}/infer`, jsonText: body }),
  show: results.tensors,
};

const BY_TASK = {
  "text-generation": [chat, completion("Continue a text", "Text", "Once upon a time", true)],
  "text2text-generation": [instruction],
  summarization: [summary],
  translation: [translation, instruction],
  "feature-extraction": [similarity, embedding("embed", results.vector)],
  "text-ranking": [reranking],
  "text-classification": [classification, zeroShot],
  "token-classification": [entities],
  "question-answering": [answering],
  "fill-mask": [filling, similarity],
  "image-classification": [imageLabels],
  "image-feature-extraction": [imageVector],
  "zero-shot-image-classification": [captions, imageVector, similarity],
  "object-detection": [detection],
  "automatic-speech-recognition": [transcription],
};

// These embed too, but not as one dense vector.
const BY_POOLING = {
  splade: [embedding("embed_sparse", showTerms)],
  none: [reranking, embedding("embed_all", showTokenVectors)],
};

export const trialsFor = ({ task, pooling }) => BY_POOLING[pooling] ?? BY_TASK[task] ?? [inference];
