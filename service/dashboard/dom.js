// DOM construction. A string always becomes a text node, so user text is never parsed as markup.

/**
 * Hyperscript: `h("p.note", {title: "…"}, child, …)` creates an element with classes, properties and
 * children.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return setChildren(element, ...children);
}

/** Replaces the children of `element`. Arrays are flattened, and null and false are omitted. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export function createTable(headings, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((heading) => (heading instanceof Node ? heading : h("th", heading))),
    ),
  );
  return h("div.scroll", h("table", head, h("tbody", rows)));
}

export function createSelect(entries, value, properties) {
  const options = entries.map(([key, text]) => h("option", { value: key, selected: key === value }, text));
  return h("select", properties, options);
}

export function createCard(title, ...children) {
  return h("section.card", h("h2", title), children);
}

export function renderFailure(error) {
  return h("p.notice.bad", { role: "alert" }, error.message);
}

/** Creates a description list of `entries`, omitting null values. */
export function createDescriptionList(entries) {
  const presentEntries = Object.entries(entries).filter(([, value]) => value != null);
  return h(
    "dl.descriptions",
    presentEntries.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** Creates a button that is disabled while `runAction` is pending, and shows its rejection in `errors`. */
export function createActionButton(selector, text, errors, runAction) {
  const button = h(selector, { type: "button" }, text);
  button.onclick = async () => {
    button.disabled = true;
    setChildren(errors);
    await runAction().catch((error) => setChildren(errors, renderFailure(error)));
    button.disabled = false;
  };
  return button;
}
