// Everything that refreshes by itself. Each source has its own pace, so a slow one holds up no other.

import { chosen, remember } from "./address.js";
import { ask, session } from "./api.js";
import * as charts from "./charts.js";
import { part, show } from "./dom.js";
import { healthLine } from "./health.js";
import { clock } from "./time.js";
import * as views from "./views.js";

const REFRESH_MS = 5000;
const STALE_MS = 15_000;

class Source {
  data = null;
  fault = null;
  askedAt = 0;
  // It counts up, so that a late answer to an earlier request is dropped.
  #turn = 0;

  // `parts` has the function that draws each element, by its ID.
  constructor(path, parts, query = () => ({})) {
    Object.assign(this, { path, parts, query });
  }

  get isOld() { return this.data !== null && Date.now() - this.askedAt > STALE_MS; }
  get current() { return this.fault || this.isOld ? null : this.data; }

  async refresh() {
    const turn = ++this.#turn, askedAt = Date.now();
    if (document.hidden || !session.key) return;
    const news = await ask(this.path, this.query()).then(
      (data) => ({ data, askedAt, fault: null }), (fault) => ({ fault }));
    if (turn !== this.#turn) return;
    setTimeout(() => turn === this.#turn && this.refresh(), news.data?.read_up_to ? REFRESH_MS / 5 : REFRESH_MS);
    Object.assign(this, news);
    this.draw();
    drawHealth();
  }

  draw() {
    if (this.data) for (const [id, draw] of Object.entries(this.parts)) show(id, draw(this.data));
  }
}

const { totals, sends, latency, reasons, trends } = charts;
const status = new Source("status", { stages: views.stages, providers: views.providers });
const counts = new Source("charts", { totals, sends, latency, reasons, trends }, () => ({ span: part("span").value }));
const letters = new Source("dead-letters", { "dead-letters": views.deadLetters });
const sources = [status, counts, letters];

function drawHealth() {
  const current = { status: status.current, charts: counts.current, letters: letters.current };
  show("health", healthLine(current, status.fault?.status === 503 && /Kafka/.test(status.fault.message)));
  show("updated", status.data && `Updated ${clock(status.askedAt)}`);
  for (const source of sources) {
    const isStale = !source.current || Boolean(status.fault);
    for (const id of Object.keys(source.parts)) part(id).classList.toggle("stale", isStale);
  }
  const fault = sources.find((source) => source.fault)?.fault.message
    ?? (sources.some((source) => source.isOld) && "waiting for the server");
  const readUpTo = counts.data?.read_up_to;
  show("fault", fault ? `Not up to date: ${fault}.` : readUpTo && `The charts are read up to ${clock(readUpTo)}.`);
}

export function redraw() {
  for (const source of sources) source.draw();
  drawHealth();
}

export function refresh() {
  drawHealth();
  for (const source of sources) source.refresh();
}

setInterval(drawHealth, 1000);
document.addEventListener("visibilitychange", refresh);
part("span").value = [...part("span").options].find(({ value }) => value === chosen().span)?.value ?? part("span").value;
part("span").addEventListener("change", () => {
  remember({ span: part("span").value });
  counts.refresh();
});
