// For back ends: it holds an API key, so it must never run in a browser.

import { randomId } from "./lifetime.js";
import { fetchJson } from "./retrying.js";

export { TocsinError } from "./error.js";

/** @typedef {import("./types.js").Schemas["Event"]} Event A whole event, as `POST /v1/events` takes it. */
/** @typedef {Event["type"]} EventType */
/**
 * @template {EventType} T
 * @typedef {Extract<Event, {type: T}>["data"]} EventData
 */
/** @typedef {Partial<Omit<import("./types.js").Schemas["Envelope"], "type">>} Envelope */
/** @typedef {{[T in EventType]: {type: T, data: EventData<T>} & Envelope}[EventType]} NewEvent */
/** @typedef {import("./types.js").Schemas["Accepted"]} Accepted */

export class Sender {
  #options;

  /**
   * @param {object} options
   * @param {string} options.url Where `tocsin serve` or `tocsin dev` is reached.
   * @param {string} options.apiKey
   * @param {string} [options.workspace] For events that name none.
   * @param {string} [options.source] For events that name none.
   * @param {number} [options.tries] How often a request is made before it fails. The default is 5.
   */
  constructor(options) {
    if (!options.url || !options.apiKey) throw new TypeError("a Sender needs a url and an apiKey");
    this.#options = options;
  }

  /**
   * Resolves once the event is durable. Give an `id` of your own if you may call again for the same fact.
   * @template {EventType} T
   * @param {T} type
   * @param {EventData<T>} data
   * @param {Envelope} [envelope]
   */
  send(type, data, envelope) {
    return this.sendAll([/** @type {NewEvent} */ ({ ...envelope, type, data })]);
  }

  /**
   * Sends the events in order. If one is refused, none is written.
   * @param {readonly NewEvent[]} events
   * @param {{signal?: AbortSignal}} [options]
   * @returns {Promise<Accepted>}
   */
  sendAll(events, { signal = new AbortController().signal } = {}) {
    const { url, apiKey, workspace, source, tries = 5 } = this.#options;
    const whole = events.map((event) => ({
      ...event,
      id: event.id ?? randomId(),
      time: event.time ?? new Date().toISOString(),
      workspace: event.workspace ?? workspace,
      source: event.source ?? source,
    }));
    const headers = { Authorization: `Bearer ${apiKey}`, "Content-Type": "application/json" };
    const request = { method: "POST", headers, body: JSON.stringify(whole) };
    return fetchJson(`${url.replace(/\/$/, "")}/v1/events`, request, { tries, signal });
  }
}
