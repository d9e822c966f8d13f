// What JSDoc cannot say: the elements' tags, for the DOM and for React's JSX.

import type { TocsinBell, TocsinPreferences } from "./types/elements.js";
import type { Entry } from "./types/index.js";

export * from "./types/elements.js";

type Props<Element extends TocsinBell | TocsinPreferences> = Partial<Pick<Element, "client" | "texts" | "id" | "lang" | "dir" | "className" | "hidden">> & {
  url?: string;
  token?: string;
  "token-url"?: string;
  "service-worker"?: string;
  routes?: string;
  key?: string | number;
  ref?: { current: Element | null } | ((element: Element | null) => void);
  style?: object;
  children?: unknown;
};

declare global {
  interface HTMLElementTagNameMap {
    "tocsin-bell": TocsinBell;
    "tocsin-preferences": TocsinPreferences;
  }
  interface GlobalEventHandlersEventMap {
    "tocsin-open": CustomEvent<Entry>;
  }
}

declare module "react" {
  namespace JSX {
    interface IntrinsicElements {
      "tocsin-bell": Props<TocsinBell> & {
        count?: "unread" | "unseen" | "badge";
        nameOf?: TocsinBell["nameOf"];
        "ontocsin-open"?: (event: CustomEvent<Entry>) => void;
      };
      "tocsin-preferences": Props<TocsinPreferences>;
    }
  }
}
