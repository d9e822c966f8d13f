// Building elements. Strings only ever become text nodes, so nothing from an event is markup.

export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((c) => c || c === 0));
  return element;
}

export const part = (id) => document.getElementById(id);

// Changes only what differs, so that the rest keeps its scroll position, focus and selection.
export const show = (id, ...children) => patch(part(id), fill(h("div"), ...children));

// An element with a key is recognised wherever it has moved to among its siblings.
export function keyed(key, element) {
  element.dataset.key = key;
  return element;
}

function patch(element, model) {
  const keyOf = (node, index) => node.dataset?.key ?? index;
  const held = new Map([...element.childNodes].map((node, index) => [keyOf(node, index), node]));
  const wanted = [...model.childNodes].map((node, index) => {
    const old = held.get(keyOf(node, index));
    if (!old?.cloneNode().isEqualNode(node.cloneNode())) return node;
    if (!old.isEqualNode(node)) patch(old, node);
    return old;
  });
  for (const node of held.values()) if (!wanted.includes(node)) node.remove();
  wanted.forEach((node, index) => {
    if (element.childNodes[index] !== node) element.insertBefore(node, element.childNodes[index] ?? null);
  });
}

export function onSubmit(id, act) {
  part(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, ...children);
}

export function table(heads, rows, whenEmpty) {
  if (!rows.length) return h("p.empty", whenEmpty);
  const body = rows.map((cells) => h("tr", cells.map((cell) => h("td", cell))));
  const head = h("tr", heads.map((name) => h("th", name)));
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

// `tone` is one of the page's own class names.
export const pill = (text, tone = "plain") => h(`span.pill.${tone}`, text);

export const number = (value) => (value ?? 0).toLocaleString("en");

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const link = (href, ...children) => Object.assign(h("a", children), { href });
