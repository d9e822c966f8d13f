import { counted, h, number, svg } from "./dom.js";
import { clock, duration, shortClock } from "./time.js";

const WIDTH = 420, HEIGHT = 150, LEFT = 46, TOP = 8, BOTTOM = 20;
const PLOT = HEIGHT - TOP - BOTTOM;
const ROUTES = ["apns", "fcm", "webpush", "live"];

const seriesOf = (route) => `series${ROUTES.includes(route) ? ROUTES.indexOf(route) : 4}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return [2, 4, 6, 8, 10].find((step) => step * unit >= value) * unit;
}

function frame(name, points, highest, label, draw) {
  const top = ceiling(highest), step = (WIDTH - LEFT) / points.length;
  const y = (value) => TOP + PLOT * (1 - value / top);
  const x = (index) => LEFT + index * step;
  const grid = [0, top / 2, top].map((value) => [
    svg("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value), class: "grid" }),
    svg("text", { x: LEFT - 6, y: y(value) + 3, "text-anchor": "end" }, label(value)),
  ]);
  const last = points.length - 1;
  const times = [[0, "start"], [last >> 1, "middle"], [last, "end"]].map(([index, anchor]) =>
    svg("text", { x: x(index) + step / 2, y: HEIGHT - 4, "text-anchor": anchor },
      shortClock(points[index].time)));
  const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": name };
  return svg("svg", box, grid, times, draw(x, y, step));
}

const legend = (entries, note) =>
  h("p.legend", entries.map(([series, text]) => h("span", h(`i.${series}`), text)), h("small", note));

export function sends({ points, step_seconds }) {
  const routes = [...new Set(points.flatMap((point) => Object.keys(point.sent)))].sort();
  const highest = Math.max(...points.map((point) => sum(Object.values(point.sent))));
  const chart = frame("Sends by route", points, highest, compact, (x, y, step) =>
    points.map((point, index) => {
      let below = 0;
      return routes.filter((route) => point.sent[route]).map((route) => {
        const height = y(below) - y((below += point.sent[route]));
        const place = { x: x(index) + 0.6, y: y(below), width: step - 1.2, height };
        const hint = `${clock(point.time)}, ${route}: ${number(point.sent[route])}`;
        return svg("rect", { ...place, class: seriesOf(route) }, svg("title", {}, hint));
      });
    }));
  const total = (route) => number(sum(points.map((point) => point.sent[route] ?? 0)));
  const entries = routes.map((route) => [seriesOf(route), `${route} ${total(route)}`]);
  return [chart, legend(entries, `per ${step_seconds} s`)];
}

export function latency({ points, latency: overall, waited }) {
  const lines = [["p95_ms", "series1", "p95"], ["p50_ms", "series0", "median"]];
  const highest = Math.max(10, ...points.map((point) => point.latency.p95_ms ?? 0));
  const chart = frame("Latency", points, highest, duration, (x, y, step) =>
    lines.map(([key, series, name]) => {
      let path = "";
      const dots = points.map((point, index) => {
        const value = point.latency[key];
        if (value === undefined) return null;
        const [cx, cy] = [x(index) + step / 2, y(value)];
        path += `${points[index - 1]?.latency[key] === undefined ? "M" : "L"}${cx} ${cy}`;
        const hint = `${clock(point.time)}, ${name}: ${duration(value)}`;
        return svg("circle", { cx, cy, r: 2, class: series }, svg("title", {}, hint));
      });
      return [svg("path", { d: path, class: series }), dots];
    }));
  const entries = lines.map(([key, series, name]) => [series, `${name} ${duration(overall[key])}`]);
  const note = waited > 0 && `not timed: ${counted(waited, "send")} held back on purpose`;
  return [chart, legend(entries.reverse(), note)];
}

export function reasons({ skipped, failed }) {
  const rows = [
    ...Object.entries(skipped).map(([name, count]) => [name, count, "skip"]),
    ...Object.entries(failed).map(([name, count]) => [name, count, "bad"]),
  ].sort((a, b) => b[1] - a[1]);
  if (!rows.length) return h("p.empty", "Nothing was skipped, and nothing failed.");
  return h("div.bars", rows.map(([name, count, tone]) => {
    const bar = h(`i.${tone}`);
    bar.style.width = `${(100 * count) / rows[0][1]}%`;
    return [h("span", name), h("span", bar), h("b", number(count))];
  }));
}

function trend(name, counts, tone) {
  const highest = Math.max(1, ...counts);
  const bars = counts.map((count, index) => {
    const height = count ? 2 + (16 * count) / highest : 0.5;
    return svg("rect", { x: 4 * index, y: 18 - height, width: 3, height, class: count ? tone : "plain" });
  });
  const box = { viewBox: `0 0 ${4 * counts.length} 18`, preserveAspectRatio: "none", "aria-hidden": true };
  return h("div", h("small", name), h("b", number(sum(counts))), svg("svg", box, bars));
}

export function trends({ trends: all }) {
  const size = ({ sent, skipped }) => sum(sent) + sum(skipped);
  const rows = Object.entries(all).sort((a, b) => size(b[1]) - size(a[1]));
  if (!rows.length) return h("p.empty", "Nothing was sent or skipped in this time.");
  const why = (reasons) => Object.entries(reasons).sort((a, b) => b[1] - a[1]).map(([name, count]) => `${name} ${number(count)}`);
  return h("ul.scroll.trends", rows.map(([category, each]) => h("li",
    h("h3", category),
    trend("sent", each.sent, "series0"),
    trend("opened", each.opened, "series2"),
    trend("unsubscribed", each.unsubscribed, "series1"),
    trend("skipped", each.skipped, "series3"),
    h("p.muted", why(each.reasons).join(", ")))));
}

export function totals({ outcomes, latency: overall, read_up_to }) {
  const names = ["sent", "collected", "deferred", "skipped", "retrying", "failed"];
  const tile = (name, value, tone) => h("div.card", h("small", name), h(`b.${tone}`, value));
  return [
    names.map((name) =>
      tile(name, read_up_to && !outcomes[name] ? "?" : `${read_up_to ? "≥ " : ""}${number(outcomes[name])}`, name === "failed" && outcomes[name] ? "bad" : "plain")),
    tile("p99 latency", duration(overall.p99_ms), "plain"),
  ];
}
