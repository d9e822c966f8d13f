// The types of the HTTP API are generated from the OpenAPI document when the package is packed.

/** @typedef {import("../types/api.js").components["schemas"]} Schemas */
/** @typedef {import("../types/api.js").paths} Paths */
/**
 * @template {{responses: {200: {content: {"application/json": unknown}}}}} Operation
 * @typedef {Operation["responses"][200]["content"]["application/json"]} AnswerOf
 */
/**
 * @template {{requestBody: {content: {"application/json": unknown}}}} Operation
 * @typedef {Operation["requestBody"]["content"]["application/json"]} BodyOf
 */

/** @typedef {Schemas["Problem"]} Problem */
/** @typedef {AnswerOf<Paths["/v1/me/feed"]["get"]>} FeedPage */
/** @typedef {FeedPage["entries"][number]} Entry */
/** @typedef {Pick<FeedPage, "unread" | "unseen" | "badge" | "total_badge" | "as_of">} Counts */
/** @typedef {AnswerOf<Paths["/v1/me/answers"]["post"]>} Verdict */
/** @typedef {AnswerOf<Paths["/v1/me/preferences"]["get"]>} Levels */
/** @typedef {NonNullable<Levels["categories"]>[number]} Category */
/** @typedef {AnswerOf<Paths["/v1/me/settings"]["get"]>} Settings */
/** @typedef {AnswerOf<Paths["/v1/me/quiet-hours"]["get"]>["rules"][number]} QuietRule */
/** @typedef {BodyOf<Paths["/v1/me/preferences"]["post"]>} PreferenceChange */
/** @typedef {BodyOf<Paths["/v1/me/settings"]["patch"]>} SettingsChange */
/** @typedef {"all" | "mentions" | "mute"} Level */

/**
 * A notification, as it reaches an open page.
 * @typedef {Pick<Entry, "kind" | "category" | "thread_id" | "message_id" | "target_id" | "collapse_key" | "preview"
 *   | "routing" | "actor_count" | "actions" | "question_id">
 *   & {nid: string, key?: string, quiet: boolean, count: number, badge: number, total_badge?: number, as_of?: number}} LiveNotification
 */

/**
 * @typedef {{type: "authenticated" | "renewed", expires_in: number}
 *   | {type: "notification.created"} & LiveNotification
 *   | {type: "feed.updated", entries?: Entry[], removed?: string[], refresh?: boolean} & Counts
 *   | {type: "feed.counted", as_of: number, key: string, count: number}
 *   | {type: "preferences.updated", changed: "preferences" | "quiet-hours" | "settings"}
 *   | {type: "error", code: string, detail: string, frame?: string}
 *   | {type: "pong"}} Frame
 */

/** @typedef {"connecting" | "connected" | "offline" | "signed-out" | "closed"} Status */
/** @typedef {{focus: string[], activeUntil: number, isInFront: boolean}} TabPresence */

/**
 * @typedef {{type: "hello", tab: string}
 *   | {type: "presence", tab: string} & TabPresence
 *   | {type: "read" | "read-confirmed", threadId: string, seq?: number}
 *   | {type: "status", status: Status, to?: string}
 *   | {type: "frame", frame: Frame}} TabMessage
 */

/** @typedef {(method: string, path: string, body?: object) => Promise<any>} Request A call of the device API. */

export {};
