"use client";

import { createContext, createElement, useCallback, useContext, useEffect, useRef, useState, useSyncExternalStore } from "react";

import { Tocsin } from "./client.js";
import { EMPTY_FEED } from "./feed.js";
import { EMPTY_PREFERENCES } from "./preferences.js";
import { NO_SYSTEM } from "./system.js";

const Context = createContext(/** @type {Tocsin | undefined} */ (undefined));
/** @type {Tocsin["state"]} */
const CONNECTING = { status: "connecting", isIdle: false };

/**
 * Makes a client, and closes it again. Give it the person's ID as its `key`, so that a login starts afresh.
 * @param {import("./client.js").Options & {children?: import("react").ReactNode}} props
 */
export function TocsinProvider({ children, url, tokenUrl, token, serviceWorker, idleAfterMs }) {
  const [client, setClient] = useState(/** @type {Tocsin | undefined} */ (undefined));
  const getToken = useLatest(token), fixedToken = typeof token === "function" ? undefined : token;
  useEffect(() => {
    /** @type {import("./tokens.js").GetToken} */
    const latest = (device) => (typeof getToken.current === "function" ? getToken.current(device) : null);
    const made = new Tocsin({ url, tokenUrl, token: tokenUrl ? undefined : (fixedToken ?? latest), serviceWorker, idleAfterMs });
    setClient(made);
    return () => made.close();
  }, [url, tokenUrl, fixedToken, serviceWorker, idleAfterMs, getToken]);
  return createElement(Context.Provider, { value: client }, children);
}

/** The client. It is undefined on the server, and during the first render. */
export const useTocsin = () => useContext(Context);

/** The connection's `status`, and whether the person is idle. */
export const useStatus = () => useStore(useTocsin(), CONNECTING);

/** The feed's state, and the `feed` itself for marking and paging. @param {import("./feed.js").Filter} [filter] */
export function useFeed({ unread, archived, category, pageSize } = {}) {
  const client = useTocsin(), isFiltered = Boolean(unread || archived || category || pageSize);
  const [own, setOwn] = useState(/** @type {import("./feed.js").Feed | undefined} */ (undefined));
  useEffect(() => {
    const opened = isFiltered ? client?.openFeed({ unread, archived, category, pageSize }) : undefined;
    setOwn(opened);
    return () => opened?.close();
  }, [client, isFiltered, unread, archived, category, pageSize]);
  const feed = isFiltered ? own : client?.feed;
  return { ...useStore(feed, EMPTY_FEED), feed };
}

/** The person's choices, and the store that changes them as `choose`. */
export function usePreferences() {
  const choose = useTocsin()?.preferences;
  return { ...useStore(choose, EMPTY_PREFERENCES), choose };
}

/** Whether system notifications are on, and the `system` that turns them on and off. */
export function useSystemNotifications() {
  const system = useTocsin()?.system;
  return { ...useStore(system, NO_SYSTEM), system };
}

/** @param {(notification: import("./types.js").LiveNotification) => void} listener */
export function useNotification(listener) {
  const client = useTocsin(), latest = useLatest(listener);
  useEffect(() => client?.on("notification", ({ detail }) => latest.current(detail)), [client, latest]);
}

/**
 * @template T
 * @param {import("./store.js").Store<T> | undefined} store
 * @param {T} empty
 */
function useStore(store, empty) {
  const subscribe = useCallback((/** @type {() => void} */ onChange) => store?.subscribe(onChange) ?? (() => {}), [store]);
  return useSyncExternalStore(subscribe, () => store?.state ?? empty, () => empty);
}

/** @template T @param {T} value */
function useLatest(value) {
  const ref = useRef(value);
  useEffect(() => void (ref.current = value));
  return ref;
}
