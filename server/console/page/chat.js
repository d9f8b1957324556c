// A conversation with a generator, streamed.

import { events } from "./api.js";
import { curlBox } from "./curl.js";
import { element, showText } from "./dom.js";
import { amount, count, duration } from "./format.js";
import { createFields, runner } from "./forms.js";

function describeSpeed(usage, { start, first, last }) {
  const tokens = usage.completion_tokens;
  const cached = usage.prompt_tokens_details.cached_tokens;
  return [
    count(tokens, "token"),
    first && `first after ${duration((first - start) / 1000)}`,
    last > first && `${amount(((tokens - 1) * 1000) / (last - first))} a second`,
    cached > 0 && `${cached} of the prompt's ${usage.prompt_tokens} from the cache`,
  ]
    .filter(Boolean)
    .join(" · ");
}

// The model's turn, which grows by the chunks of a stream.
function createReply() {
  const times = { start: performance.now() };
  const thought = element("p");
  const thinking = element(
    "details",
    { hidden: true },
    element("summary", {}, "Reasoning"),
    thought,
  );
  const text = element("p.text");
  const note = element("p.quiet", { hidden: true });
  const node = element("div.turn.assistant", { "aria-busy": "true" }, thinking, text, note);
  let isCut = false;

  function add({ choices: [choice], usage }) {
    const { content, reasoning_content: reasoning } = choice?.delta ?? {};
    if (content || reasoning) {
      times.last = performance.now();
      times.first ??= times.last;
    }
    if (content) text.append(content);
    if (reasoning) thought.append(reasoning);
    thinking.hidden = !thought.hasChildNodes();
    isCut ||= choice?.finish_reason === "length";
    if (usage) showText(note, describeSpeed(usage, times) + (isCut ? " · cut at the limit" : ""));
  }
  return { node, add, content: () => text.textContent };
}

export function chatTrial(model, trial) {
  let messages = [];
  const fields = createFields(trial.fields, model);
  const greeting = element("p.empty", {}, "Send a message to begin.");
  const log = element(
    "div.log",
    { role: "log", "aria-label": "Conversation", tabindex: 0 },
    greeting,
  );
  const draft = element("textarea", {
    rows: 1,
    "aria-label": "Message",
    placeholder: "Message",
    onkeydown: onKey,
  });
  const requestFor = (conversation) => trial.request(model, { ...fields.read(), conversation });
  const said = (content) => ({ role: "user", content });

  // It shows the request that the draft would make, or else the one that made the last reply.
  const curl = curlBox(() => {
    if (draft.value || messages.length === 0)
      return requestFor([...messages, said(draft.value || "Hello")]);
    return requestFor(messages.at(-1).role === "user" ? messages : messages.slice(0, -1));
  });

  // It follows the end of the log, unless the user has scrolled up to read.
  function grow(change) {
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    change();
    if (isAtEnd) log.scrollTop = log.scrollHeight;
  }

  async function converse(options) {
    const content = draft.value;
    if (!content.trim()) return;

    const conversation = messages;
    const question = element("div.turn.user", {}, element("p.text", {}, content));
    const reply = createReply();
    conversation.push(said(content));
    draft.value = "";
    greeting.remove();
    log.append(question, reply.node);
    log.scrollTop = log.scrollHeight;
    curl.update();

    try {
      for await (const chunk of events(requestFor(conversation), options))
        grow(() => reply.add(chunk));
    } catch (error) {
      // With no reply at all, the message goes back to be sent again.
      if (reply.content() === "" && conversation === messages) {
        conversation.pop();
        question.remove();
        reply.node.remove();
        draft.value ||= content;
      }
      throw error;
    } finally {
      reply.node.ariaBusy = "false";
      if (reply.node.parentNode) conversation.push({ role: "assistant", content: reply.content() });
    }
  }

  function onKey(event) {
    if (event.key === "Escape") run.stop();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  function restart() {
    run.stop();
    messages = [];
    log.replaceChildren(greeting);
    showText(run.problem, null);
    curl.update();
    draft.focus();
  }

  const run = runner("Send", converse);
  const again = element("button", { type: "button", onclick: restart }, "New conversation");
  const composer = element("div.composer", {}, draft, run.button);
  const form = element(
    "form.trial.chat",
    { onsubmit: run.onSubmit, oninput: curl.update },
    element("div.card.conversation", {}, log, run.problem, composer),
    element("div.card.fields", {}, fields.nodes, again),
    curl.node,
  );
  return { node: form, update: curl.update };
}
