// The fields for an image and for a recording. Each reads as a File.

import { element, setText, showText } from "./dom.js";

// Whisper hears at this rate.
const SAMPLE_RATE = 16_000;

// Until the user picks one, it reads as an empty file of the usual name, for the curl command.
function fileField({ label, accept, usualName, preview, onChange }) {
  let file = new File([], usualName);
  const input = element("input", { type: "file", accept, required: true, onchange: () => show() });

  function show() {
    URL.revokeObjectURL(preview.src);
    file = input.files[0] ?? new File([], usualName);
    preview.hidden = file.size === 0;
    if (file.size > 0) preview.src = URL.createObjectURL(file);
    onChange?.(file);
    input.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function take(given) {
    const transfer = new DataTransfer();
    transfer.items.add(given);
    input.files = transfer.files;
    show();
  }

  function onDrop(event) {
    event.preventDefault();
    if (event.dataTransfer.files.length > 0) take(event.dataTransfer.files[0]);
  }

  preview.hidden = true;
  const listeners = { ondragover: (event) => event.preventDefault(), ondrop: onDrop };
  const node = element("div.drop", listeners, element("label", {}, label, input), preview);
  return { node, read: () => file, take };
}

export const image = () =>
  fileField({
    label: "An image: choose it, or drop it here",
    accept: "image/jpeg,image/png,image/webp",
    usualName: "photo.jpg",
    preview: element("img", { alt: "The chosen image" }),
  });

// Browsers record WebM or AAC, which the server does not read. They can decode those, though.
async function asWav(blob) {
  const context = new OfflineAudioContext(1, 1, SAMPLE_RATE);
  const samples = (await context.decodeAudioData(await blob.arrayBuffer())).getChannelData(0);
  const pcm = Int16Array.from(samples, (sample) => Math.max(-1, Math.min(1, sample)) * 0x7fff);

  const size = (value) => Uint32Array.of(value);
  const format = [
    Uint16Array.of(1, 1),
    size(SAMPLE_RATE),
    size(2 * SAMPLE_RATE),
    Uint16Array.of(2, 16),
  ];
  const chunks = ["WAVEfmt ", size(16), ...format, "data", size(pcm.byteLength), pcm];
  const parts = ["RIFF", size(new Blob(chunks).size), ...chunks];
  return new File(parts, "recording.wav", { type: "audio/wav" });
}

// Records until `stop` settles.
async function record(onStart, stop) {
  const stream = await navigator.mediaDevices.getUserMedia({ audio: true });
  try {
    const recorder = new MediaRecorder(stream);
    const recorded = new Promise((resolve) => {
      recorder.ondataavailable = ({ data }) => resolve(data);
    });
    recorder.start();
    onStart();
    await stop;
    recorder.stop();
    return await asWav(await recorded);
  } finally {
    for (const track of stream.getTracks()) track.stop();
  }
}

export function recording() {
  const preview = element("audio", { controls: true });
  const save = element("a.button.small", { download: "recording.wav", hidden: true }, "Save it");
  const problem = element("p.problem", { role: "alert", hidden: true });
  const button = element("button.small", { type: "button", onclick: toggle }, "Record");
  const field = fileField({
    label: "A recording: choose it, or drop it here",
    accept: ".wav,.flac,.ogg,.opus,.mp3",
    usualName: "talk.mp3",
    preview,
    onChange: () => {
      save.hidden = true;
    },
  });

  let stop = null;
  async function toggle() {
    if (stop) return stop();

    showText(problem, null);
    const stopped = new Promise((resolve) => {
      stop = resolve;
    });
    try {
      field.take(await record(() => setText(button, "Stop recording"), stopped));
      save.href = preview.src;
      save.hidden = false;
    } catch (error) {
      showText(problem, `The recording failed: ${error.message}`);
    }
    stop = null;
    setText(button, "Record");
  }

  // The microphone must not stay on once the button is gone, which leaves that no size.
  new ResizeObserver(() => button.offsetWidth > 0 || stop?.()).observe(button);

  // Browsers give the microphone only to localhost and to pages that came over TLS.
  if (navigator.mediaDevices) field.node.append(element("div.inline", {}, button, save), problem);
  return field;
}
