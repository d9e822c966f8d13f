/**
 * Every word of the elements. Change this object before they are shown, or give one element its own `texts`.
 * A text with a `{count}` may be an object with the plural forms of its language.
 * @satisfies {Record<string, Text>}
 */
const ENGLISH = {
  title: "Notifications",
  bell: "Notifications, {count} unread",
  inbox: "Inbox",
  unread: "Unread",
  archived: "Archived",
  filter: "Show",
  emptyInbox: "No notifications yet",
  emptyInboxHint: "What you are told will be listed here.",
  emptyUnread: "You are all caught up",
  emptyArchived: "Nothing is archived",
  loading: "Loading…",
  loadMore: "Show more",
  loadFailed: "This could not be loaded.",
  retry: "Try again",
  failed: "That did not work. Please try again.",
  offline: "You are offline. Reconnecting…",
  signedOut: "You are signed out.",
  close: "Close",
  back: "Back",
  options: "Options",
  markRead: "Mark as read",
  markUnread: "Mark as unread",
  markAllRead: "Mark all as read",
  archive: "Archive",
  restore: "Move to inbox",
  mute: "Turn off notifications like this",
  muted: "Notifications like this are off.",
  why: "Why am I getting this?",
  "why.thread": "You follow this thread.",
  "why.channel": "You chose to be told of every message in this channel.",
  "why.space": "You chose to be told of every message in this space.",
  "why.messages": "Every message in this conversation notifies you, by default.",
  "why.mentions": "You are told here only when you are mentioned or written to.",
  "why.muted": "You have turned this off, so new messages here do not notify you.",
  "why.person": "You chose how you get “{category}”.",
  "why.workspace": "Your organization has turned on “{category}”.",
  "why.settings": "“{category}” is on by default.",
  "why.lock": "“{category}” cannot be turned off.",
  "why.categoryMuted": "You have turned off “{category}”.",
  "mute.thread": "Turn off this thread",
  "mute.channel": "Turn off this conversation",
  "mute.space": "Turn off this whole space",
  undo: "Undo",
  now: "now",
  messages: { one: "{count} unread message", other: "{count} unread messages" },
  actors: { one: "{count} person", other: "{count} people" },
  answered: "Answered: {action}",
  answeredByYou: "You chose: {action}",
  answeredBy: "{name} chose: {action}",
  tooLate: "This can no longer be answered.",

  preferences: "Notification settings",
  system: "Notifications on this device",
  systemOff: "Be told while you are in another window.",
  systemOn: "On while a tab of this site is open.",
  systemPush: "On, even when this site is closed.",
  systemBlocked: "Your browser blocks them. Allow them in its settings for this site.",
  pause: "Pause notifications",
  pauseHint: "They are still listed in your inbox.",
  pausedUntil: "Paused until {time}",
  pauseHalfHour: "30 minutes",
  pauseHour: "1 hour",
  pauseTomorrow: "Until tomorrow",
  resume: "Resume",
  categories: "What you get, and where",
  everything: "By default",
  locked: "Set by your organization",
  "route.feed": "Inbox",
  "route.desktop": "Desktop",
  "route.mobile": "Phone",
  "route.email": "Email",
  "route.sms": "SMS",
  "route.slack": "Slack",
  "route.webhook": "Webhook",
  mutes: "Turned off",
  unmute: "Turn on",
  quietHours: "Quiet hours",
  quietHoursHint: "No sounds at the times that you choose.",
  from: "From",
  to: "To",
  days: "Days",
  quietMode: "Meanwhile",
  quietPassive: "Deliver silently",
  quietHold: "Wait until the end",
  addRule: "Add hours",
  removeRule: "Remove these hours",
  digest: "Email digest",
  digestHint: "Collect emails into one.",
  at: "At",
};

/** @typedef {string | Partial<Record<Intl.LDMLPluralRule, string>>} Text */
/** @typedef {Record<keyof typeof ENGLISH, Text>} Texts */

/** @type {Texts} */
export const texts = { ...ENGLISH };

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [["day", 86_400_000], ["hour", 3_600_000], ["minute", 60_000]];
const WEEK_MS = 7 * 86_400_000;

/** The texts, numbers and times of one language. */
export class Words {
  #own;

  /** @param {string | undefined} lang @param {Partial<Texts>} own */
  constructor(lang, own) {
    try {
      this.locale = lang && Intl.getCanonicalLocales(lang)[0];
    } catch {
      this.locale = undefined;
    }
    this.locale ||= undefined;
    this.#own = own;
  }

  /** @param {keyof Texts} name @param {Record<string, string | number>} [values] */
  say(name, values = {}) {
    const text = this.#own[name] ?? texts[name] ?? name;
    const form = typeof text === "string" ? text : (text[new Intl.PluralRules(this.locale).select(Number(values.count))] ?? text.other ?? "");
    return form.replace(/\{(\w+)\}/g, (_, key) => values[key]?.toLocaleString(this.locale) ?? "");
  }

  /** @param {string} time */
  ago(time) {
    const age = Date.now() - Date.parse(time), unit = UNITS.find(([, ms]) => age >= ms);
    if (age >= WEEK_MS) return this.date(time, { dateStyle: "medium" });
    if (!unit) return this.say("now");
    return new Intl.RelativeTimeFormat(this.locale, { numeric: "auto", style: "short" }).format(-Math.floor(age / unit[1]), unit[0]);
  }

  /** @param {string | number} time @param {Intl.DateTimeFormatOptions} options */
  date(time, options) {
    return new Date(time).toLocaleString(this.locale, options);
  }
}
