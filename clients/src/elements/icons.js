import { h } from "./dom.js";

const RING = "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0";
const BELL = "M6 10a6 6 0 0 1 12 0v3.5l1.6 3.1a.3.3 0 0 1-.3.4H4.7a.3.3 0 0 1-.3-.4L6 13.5zM10 20.3a3 3 0 0 0 4 0";
const BOX = "M3.5 4.5h17v4h-17zM5 8.5V18a1.5 1.5 0 0 0 1.5 1.5h11A1.5 1.5 0 0 0 19 18V8.5";
const PATHS = {
  bell: BELL,
  mute: `${BELL}M4 3.5l16 17`,
  message: "M6 5h12a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7l-4 3.5V16H6a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2",
  mention: "M15.5 12a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0v1.2a2.5 2.5 0 0 0 5 0V12a8.5 8.5 0 1 0-4 7.2",
  done: `${RING}M8.5 12.3l2.4 2.4 4.6-5`,
  failed: `${RING}M12 7.5v5.5M12 16.3v.1`,
  question: `${RING}M9.5 9.7a2.5 2.5 0 1 1 3.7 2.2c-.8.4-1.2.9-1.2 1.6M12 16.5v.1`,
  info: `${RING}M12 11v5.5M12 7.7v.1`,
  shield: "M12 3.5l7 2.5v5.5c0 4.3-2.8 7.4-7 9-4.2-1.6-7-4.7-7-9V6z",
  todo: "M7 4h10a3 3 0 0 1 3 3v10a3 3 0 0 1-3 3H7a3 3 0 0 1-3-3V7a3 3 0 0 1 3-3M8.5 12.3l2.4 2.4 4.6-5",
  read: "M5 12.5l4.5 4.5L19 7.5",
  readAll: "M2.5 12.5L7 17l9.5-9.5M12 16l1 1 9-9.5",
  unread: "M16 12a4 4 0 1 1-8 0 4 4 0 0 1 8 0",
  archive: `${BOX}M10 12.5h4`,
  restore: `${BOX}M12 16.5v-5M9.8 13.5l2.2-2.2 2.2 2.2`,
  settings: "M4 7.5h9M17 7.5h3M4 16.5h3M11 16.5h9M17 7.5a2 2 0 1 1-4 0 2 2 0 0 1 4 0M11 16.5a2 2 0 1 1-4 0 2 2 0 0 1 4 0",
  back: "M14.5 5.5L8 12l6.5 6.5",
  close: "M6 6l12 12M18 6L6 18",
  more: "M5.5 12h.1M12 12h.1M18.5 12h.1",
  lock: "M7 11h10a1.5 1.5 0 0 1 1.5 1.5v6A1.5 1.5 0 0 1 17 20H7a1.5 1.5 0 0 1-1.5-1.5v-6A1.5 1.5 0 0 1 7 11M8.5 11V8a3.5 3.5 0 0 1 7 0v3",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) => h("svg", { viewBox: "0 0 24 24", "aria-hidden": true, "data-icon": name }, h("path", { d: PATHS[name] }));

/** @param {IconName} name @param {string} label @param {Record<string, unknown>} props */
export const iconButton = (name, label, props) => h("button.icon", { type: "button", "aria-label": label, title: label, ...props }, icon(name));
