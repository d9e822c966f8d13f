export { Tocsin } from "./client.js";
export { TocsinError } from "./error.js";
export { safeUrl } from "./links.js";

/** @typedef {import("./client.js").Options} Options */
/** @typedef {import("./feed.js").Feed} Feed */
/** @typedef {import("./feed.js").FeedState} FeedState */
/** @typedef {import("./feed.js").Filter} Filter */
/** @typedef {import("./preferences.js").PreferencesState} PreferencesState */
/** @typedef {import("./types.js").Category} Category */
/** @typedef {import("./types.js").Entry} Entry */
/** @typedef {import("./types.js").LiveNotification} LiveNotification */
/** @typedef {import("./types.js").QuietRule} QuietRule */
/** @typedef {import("./types.js").Status} Status */
