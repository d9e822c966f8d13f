// Describing elements, and bringing the DOM in line with a description. Strings are only ever text.

const SVG = "http://www.w3.org/2000/svg";
// These are set as properties, because their attributes are only initial values.
const PROPERTIES = ["value", "checked", "client", "texts"];

/** @typedef {{tag: string, props: Record<string, any>, children: (View | string)[]}} View */
/** @typedef {View | string | number | boolean | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */

/** The description that each element was last given. @type {WeakMap<Node, View>} */
const views = new WeakMap();

/**
 * @param {string} tag With classes, as in `li.entry.unread`.
 * @param {Record<string, any>} [props] Attributes, `on…` handlers, and a `key` that keeps the element as it moves.
 * @param {...Child} children
 * @returns {View}
 */
export function h(tag, props = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const shown = children.flat(2).flatMap((child) => (child && child !== true) || child === 0 ? [child] : []);
  return {
    tag: name,
    props: classes.length ? { class: classes.join(" "), ...props } : props,
    children: shown.map((child) => (typeof child === "object" ? child : String(child))),
  };
}

/** Elements are kept where they can be, and with them the focus and the scroll position. @param {Element | ShadowRoot} parent @param {Child} content */
export function render(parent, content) {
  const { children } = h("", {}, content), unused = new Set(parent.childNodes);
  const byName = new Map();
  for (const node of unused) {
    const name = nameOf(views.get(node) ?? "");
    byName.set(name, [...(byName.get(name) ?? []), node]);
  }
  /** @type {ChildNode[]} */
  const nodes = children.map((child) => byName.get(nameOf(child))?.shift() ?? create(child));
  for (const node of nodes) unused.delete(node);
  for (const node of unused) node.remove();
  nodes.forEach((node, index) => {
    const child = children[index];
    if (typeof child !== "string") update(/** @type {Element} */ (node), child);
    else if (node.nodeValue !== child) node.nodeValue = child;
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** @param {View | string} view */
const nameOf = (view) => (typeof view === "string" ? "" : `${view.tag} ${view.props.key ?? view.props.class?.split(" ")[0]}`);

/** @param {View | string} view */
function create(view) {
  if (typeof view === "string") return document.createTextNode(view);
  return ["svg", "path"].includes(view.tag) ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag);
}

/** @param {Element & Record<string, any>} element @param {View} view */
function update(element, view) {
  const before = views.get(element)?.props ?? {};
  views.set(element, view);
  // First, since a <select> needs its options before its value.
  render(element, view.children);
  for (const name of new Set([...Object.keys(before), ...Object.keys(view.props)])) {
    const value = view.props[name];
    if (name.startsWith("on")) element[name] = value;
    else if (PROPERTIES.includes(name)) {
      // A time that is half typed must not be overwritten.
      const isBeingTyped = element.type === "time" && element.matches(":focus");
      if (element[name] !== value && !isBeingTyped) element[name] = value;
    } else if (name === "key" || value === before[name]) continue;
    else if (value === undefined || value === null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
    else element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : String(value));
  }
}
