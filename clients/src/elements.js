// Defines <tocsin-bell> and <tocsin-preferences>. On a server, importing it does nothing.

import { TocsinBell } from "./elements/bell.js";
import { TocsinPreferences } from "./elements/preferences.js";

export { texts } from "./elements/texts.js";
export { TocsinBell, TocsinPreferences };

for (const [name, element] of Object.entries({ "tocsin-preferences": TocsinPreferences, "tocsin-bell": TocsinBell })) {
  if (globalThis.customElements && !customElements.get(name)) customElements.define(name, element);
}
