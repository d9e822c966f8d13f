export const $ = (selector) => document.querySelector(selector);
export const titled = (person) => person[0].toUpperCase() + person.slice(1);

// Strings become text, never markup.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const button = (text, onclick) => element("button", { onclick }, text);

const FAULT_MS = 5000;
let faultEnd;

// Runs something that the person asked for, and tells them if it fails.
export async function attempt(action) {
  try {
    clearTimeout(faultEnd);
    $("#fault").textContent = "";
    await action();
  } catch (error) {
    console.warn(error, error.cause);
    $("#fault").textContent = error.name === "TocsinError" ? "That did not work. Please try again." : error.message;
    faultEnd = setTimeout(() => ($("#fault").textContent = ""), FAULT_MS);
  }
}
