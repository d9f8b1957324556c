// Builds elements. A string only ever becomes a text node or an attribute, and never markup.

export const byId = (id) => document.getElementById(id);

// An attribute that starts with "on" is a listener. Those, and children, that are false, null or
// undefined are left out.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (isPresent(value)) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(2)) if (isPresent(child)) node.append(child);
  return node;
}

const isPresent = (value) => value !== false && value !== null && value !== undefined;

// The tag may have classes, as in "p.quiet".
export function element(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = fill(document.createElement(name), attributes, children);
  if (classes.length > 0) node.classList.add(...classes);
  return node;
}

export function shape(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// It leaves an equal text alone, so that a selection lasts and a screen reader stays quiet.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// The same, and hides the node if there is no text.
export function showText(node, text) {
  setText(node, text ?? "");
  node.hidden = !text;
}

// Makes a parent's children follow a list. `create` gives `{ node, update }` for a new key. A node
// that stays is not moved, so it keeps the focus.
export function followList(parent, keyOf, create) {
  let views = new Map();
  return (items) => {
    const previous = views;
    views = new Map(items.map((item) => [keyOf(item), previous.get(keyOf(item)) ?? create(item)]));
    for (const [key, view] of previous) if (!views.has(key)) view.node.remove();

    items.forEach((item, index) => {
      const { node, update } = views.get(keyOf(item));
      update?.(item);
      if (parent.children[index] !== node)
        parent.insertBefore(node, parent.children[index] ?? null);
    });
  };
}

// The form of a dialog, whose "close" button closes it.
export function dialogForm(dialog, onSubmit) {
  const form = dialog.querySelector("form");
  form.elements.close.addEventListener("click", () => dialog.close());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    onSubmit();
  });
  return form;
}
