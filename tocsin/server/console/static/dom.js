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

export function clock(time) {
  const isToday = time.slice(0, 10) === new Date().toISOString().slice(0, 10);
  return isToday ? time.slice(11, 19) : `${time.slice(0, 10)} ${time.slice(11, 19)}`;
}

export function duration(ms) {
  if (ms === undefined) return "–";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 120_000 ? `${+(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}
