// Every time on the page is in one zone, which the reader chooses.

let format;

export function useZone(timeZone) {
  format = new Intl.DateTimeFormat("en", {
    timeZone, hourCycle: "h23", timeZoneName: "shortOffset", year: "numeric",
    month: "2-digit", day: "2-digit", hour: "2-digit", minute: "2-digit", second: "2-digit",
  });
}
useZone("UTC");

function partsOf(time) {
  const p = Object.fromEntries(format.formatToParts(new Date(time)).map(({ type, value }) => [type, value]));
  const zone = p.timeZoneName.replace("GMT", "UTC").replace(/\+0$/, "");
  return { day: `${p.year}-${p.month}-${p.day}`, minute: `${p.hour}:${p.minute}`, second: p.second, zone };
}

// A look-up's "since" takes both forms.
export function clock(time) {
  const { day, minute, second, zone } = partsOf(time);
  return `${day === partsOf(Date.now()).day ? "" : `${day} `}${minute}:${second} ${zone}`;
}

export function shortClock(time) {
  const { minute, zone } = partsOf(time);
  return `${minute} ${zone}`;
}

export function duration(ms) {
  if (ms === undefined) return "–";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  return ms < 120_000 ? `${+(ms / 1000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}
