// A page themes the elements through the --tocsin-* properties, and through their parts.

const SHARED = `
:host([hidden]) { display: none; }
* { box-sizing: border-box; }
[data-follows-system] { color-scheme: light dark; }
.root {
  --accent: var(--tocsin-accent, light-dark(#4f46e5, #a5b0ff));
  --on-accent: var(--tocsin-on-accent, light-dark(#fff, #14152b));
  --surface: var(--tocsin-surface, light-dark(#fff, #1b1d24));
  --text: var(--tocsin-text, light-dark(#16181f, #eef0f5));
  --faint: var(--tocsin-faint, light-dark(#5c6272, #a5abba));
  --line: var(--tocsin-line, light-dark(#e5e7ed, #30343f));
  --danger: var(--tocsin-danger, light-dark(#c4182c, #ff8f99));
  --radius: var(--tocsin-radius, 14px);
  --font: 400 14px/1.45 var(--tocsin-font, system-ui, sans-serif);
  --hover: color-mix(in srgb, var(--text) 5%, var(--surface));
  --tint: color-mix(in srgb, var(--accent) 11%, var(--surface));
  --edge: color-mix(in srgb, var(--text) 22%, var(--surface));
}
p, h2, ul { margin: 0; padding: 0; }
button, input, select { font: inherit; color: inherit; }
button { padding: 0; border: 0; background: none; cursor: pointer; }
[aria-disabled="true"] { cursor: default; opacity: .45; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px; }
svg { flex: none; width: 18px; height: 18px; fill: none; stroke: currentColor; stroke-width: 1.8; stroke-linecap: round; stroke-linejoin: round; }
svg[data-icon="more"] { stroke-width: 3; }
:dir(rtl) > svg[data-icon="back"] { scale: -1 1; }
.icon { display: grid; flex: none; place-items: center; width: 32px; height: 32px; border-radius: 8px; color: var(--faint); }
.icon:hover:not([aria-disabled="true"]) { background: var(--hover); color: var(--text); }
.button { min-height: 32px; padding: 4px 12px; border: 1px solid var(--edge); border-radius: 8px; background: var(--surface); color: var(--text); font-size: 13px; font-weight: 500; overflow-wrap: anywhere; }
.button:hover { background: var(--hover); }
.button[data-tone="primary"] { border-color: var(--accent); background: var(--accent); color: var(--on-accent); }
.button[data-tone="danger"] { color: var(--danger); }
.button[aria-busy="true"] { opacity: .8; cursor: progress; }
.link { min-height: 24px; color: var(--accent); font-size: 13px; font-weight: 500; }
.link:hover { text-decoration: underline; }
.title { font-weight: 600; }
.hint, .facts span, .answer span, .empty p { unicode-bidi: plaintext; }
.empty { display: grid; place-content: center; justify-items: center; gap: 4px; min-height: 260px; padding: 24px; color: var(--faint); text-align: center; }
.empty .title { color: var(--text); }
.empty .button { margin-top: 8px; }
.skeleton { display: grid; gap: 16px; align-content: start; min-height: 260px; padding: 20px 16px; }
.skeleton i { height: 56px; border-radius: 10px; background: var(--hover); }
.notices { position: sticky; bottom: 0; z-index: 3; }
.notice { display: flex; align-items: center; justify-content: space-between; gap: 12px; min-height: 44px; padding: 8px 16px; border-top: 1px solid var(--line); background: var(--hover); font-size: 13px; }
.notice[data-fault] { color: var(--danger); }
@media (pointer: coarse) {
  .icon { width: 40px; height: 40px; }
  .button { min-height: 40px; }
}
@media (prefers-reduced-motion: no-preference) {
  .skeleton i { animation: pulse 1s infinite alternate; }
  @keyframes pulse { to { opacity: .4; } }
}`;

export const BELL_CSS = `${SHARED}
:host { position: relative; display: inline-block; vertical-align: middle; }
.bell { position: relative; display: grid; place-items: center; width: 40px; height: 40px; border-radius: 10px; }
.bell:hover, .bell[aria-expanded="true"] { background: color-mix(in srgb, currentColor 9%, transparent); }
.bell svg { width: 24px; height: 24px; transform-origin: 50% 15%; }
.count { position: absolute; top: 0; inset-inline-start: 22px; min-width: 18px; padding: 0 5px; border-radius: 9px; background: var(--tocsin-count, #d91f36); color: #fff; font: var(--font); font-size: 11px; font-weight: 650; line-height: 18px; font-variant-numeric: tabular-nums; }
.announcement, .unseen-label { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%); white-space: nowrap; }

.panel {
  --width: var(--tocsin-width, 420px);
  position: fixed; inset: var(--place); width: var(--width); max-width: calc(100% - 16px); max-height: min(640px, var(--room)); margin: 0; padding: 0;
  overflow: hidden; border: 1px solid var(--line); border-radius: var(--radius); outline: 0; background: var(--surface); color: var(--text);
  box-shadow: 0 1px 3px #0000000f, 0 14px 40px light-dark(#161a3026, #0009);
  font: var(--font); letter-spacing: normal; text-align: start; text-transform: none; white-space: normal; cursor: auto;
}
.panel:popover-open { display: flex; flex-direction: column; }
.header { display: flex; flex: none; align-items: center; gap: 2px; padding: 10px; }
.header:has([data-icon="back"]) { border-bottom: 1px solid var(--line); }
h2 { flex: 1; padding-inline: 6px; font-size: 16px; font-weight: 650; }
.close { display: none; }
.tabs { display: flex; flex: none; gap: 20px; padding-inline: 16px; border-bottom: 1px solid var(--line); }
.tabs button { display: flex; align-items: center; gap: 6px; margin-bottom: -1px; padding: 4px 0 9px; border-bottom: 2px solid transparent; color: var(--faint); font-weight: 500; }
.tabs button:hover { color: var(--text); }
.tabs [aria-selected="true"] { border-color: var(--accent); color: var(--text); }
.pill { padding: 0 6px; border-radius: 9px; background: var(--tint); color: var(--accent); font-size: 12px; font-weight: 600; line-height: 18px; }
.state:not(:empty) { padding: 7px 16px; background: var(--hover); color: var(--faint); font-size: 13px; }
.scroll { flex: 1 1 auto; overflow-y: auto; overscroll-behavior: contain; scrollbar-width: thin; }
.load { width: 100%; padding: 12px; outline-offset: -4px; }
ul { list-style: none; }

.entry { position: relative; display: flex; align-items: start; gap: 12px; padding: 12px 16px; }
.entry + .entry { border-top: 1px solid var(--line); }
.entry:hover, .entry:has(:focus-visible) { background: var(--hover); }
.kind { display: grid; flex: none; place-items: center; width: 34px; height: 34px; border-radius: 50%; background: color-mix(in srgb, var(--text) 7%, var(--surface)); color: var(--faint); }
.empty .kind { width: 52px; height: 52px; margin-bottom: 8px; }
.empty .kind svg { width: 24px; height: 24px; }
[data-unread] .kind { background: var(--tint); color: var(--accent); }
[data-unread] .kind:is([data-kind="run_failed"], [data-kind="security"]) { background: color-mix(in srgb, var(--danger) 11%, var(--surface)); color: var(--danger); }
.main { display: grid; flex: 1; gap: 2px; min-width: 0; }
.open { display: grid; justify-items: start; gap: 1px; outline: 0; color: inherit; text-align: start; text-decoration: none; overflow-wrap: anywhere; }
.open::after { content: ""; position: absolute; inset: 0; }
.open:focus-visible::after { outline: 2px solid var(--accent); outline-offset: -3px; border-radius: 6px; }
.open .title, .subtitle, .body { display: -webkit-box; overflow: hidden; -webkit-box-orient: vertical; -webkit-line-clamp: 2; }
.entry:not([data-unread]) .title { font-weight: 500; }
.body { -webkit-line-clamp: 3; }
.entry:not([data-unread]) .body, .subtitle, .title ~ .body { color: var(--faint); }
.facts { display: flex; flex-wrap: wrap; column-gap: 6px; color: var(--faint); font-size: 12px; }
.actions { position: relative; display: flex; flex-wrap: wrap; justify-self: start; gap: 8px; margin-top: 6px; }
.answer { display: flex; align-items: center; gap: 6px; margin-top: 4px; color: var(--faint); font-size: 13px; overflow-wrap: anywhere; }
.why { position: relative; display: flex; flex-wrap: wrap; gap: 2px 14px; margin-top: 6px; padding: 8px 10px; border-radius: 8px; background: var(--tint); font-size: 13px; overflow-wrap: anywhere; }
.why p { width: 100%; }
.why .link { text-align: start; }
.answer svg { width: 15px; height: 15px; }
img { flex: none; width: 48px; height: 48px; border-radius: 8px; object-fit: cover; }
.dot { flex: none; width: 8px; height: 8px; margin-top: 7px; border-radius: 50%; }
[data-unread] .dot { background: var(--accent); forced-color-adjust: none; }
.tools { position: absolute; top: 3px; inset-inline-end: 8px; display: flex; padding: 2px; border: 1px solid var(--line); border-radius: 10px; background: var(--surface); box-shadow: 0 2px 8px #00000014; opacity: 0; }
.entry:is(:hover, :has(:focus-visible)) .tools { opacity: 1; }
.more { display: none; }
@media (pointer: fine) { .tools .icon { width: 28px; height: 26px; } }
@media (hover: none) {
  .more { position: relative; display: grid; margin: -9px -8px; }
  .tools { inset-inline-end: 50px; top: 2px; display: none; opacity: 1; }
  [data-tools] .tools { display: flex; }
}
@media (prefers-reduced-motion: no-preference) {
  .panel:popover-open { animation: appear .14s ease-out; }
  @keyframes appear { from { opacity: 0; translate: 0 -4px; } }
}
@media (width <= 520px), (height <= 400px) {
  .panel { inset: 0; width: auto; max-width: none; height: auto; max-height: none; padding: env(safe-area-inset-top) 0 env(safe-area-inset-bottom); border: 0; border-radius: 0; }
  .close { display: grid; }
}
@media (forced-colors: active) {
  .count { border: 1px solid; }
  .tabs [aria-selected="false"] { border-color: Canvas; }
}`;

export const PREFERENCES_CSS = `${SHARED}
:host { display: block; max-width: 680px; }
.root { border-radius: var(--radius); background: var(--surface); color: var(--text); font: var(--font); text-align: start; }
.section { display: grid; grid-template-columns: minmax(0, 1fr); gap: 12px; padding: 16px; }
.section + .section { border-top: 1px solid var(--line); }
.section > .link { justify-self: start; }
.heading { color: var(--faint); font-size: 13px; font-weight: 600; }
.line { display: flex; align-items: center; justify-content: space-between; gap: 16px; }
.label { display: grid; justify-items: start; min-width: 0; overflow-wrap: anywhere; }
.hint { display: grid; justify-items: start; color: var(--faint); font-size: 13px; }
.locked { display: flex; align-items: center; gap: 4px; }
.locked svg { width: 14px; height: 14px; }
.category { display: grid; gap: 8px; }
.category + .category { margin-top: 6px; }

.switch { flex: none; width: 40px; height: 24px; margin: 0; padding: 3px; border-radius: 12px; appearance: none; background: color-mix(in srgb, var(--text) 45%, var(--surface)); cursor: pointer; }
.switch::before { content: ""; display: block; width: 18px; height: 18px; border-radius: 50%; background: var(--surface); }
.switch:checked { background: var(--accent); }
.switch:checked::before { margin-inline-start: 16px; }
.switch:disabled { opacity: .45; cursor: default; }

.chips { display: flex; flex-wrap: wrap; gap: 6px; }
.chip { position: relative; }
.chip input { position: absolute; inset: 0; width: 100%; height: 100%; margin: 0; border-radius: 16px; appearance: none; cursor: pointer; }
.chip span { display: flex; align-items: center; justify-content: center; gap: 4px; min-height: 30px; padding-inline: 8px 11px; border: 1px solid var(--edge); border-radius: 16px; color: var(--faint); font-size: 13px; font-weight: 500; }
.chip svg { width: 14px; height: 14px; stroke-width: 2.2; }
.chip :enabled:hover + span { border-color: var(--accent); }
.chip :checked + span { border-color: transparent; background: var(--tint); color: var(--accent); }
.chip :disabled { cursor: default; }
.category .chip :disabled + span { border-style: dashed; background: var(--hover); color: var(--faint); }
.days { gap: 4px; }
.days .chip { flex: 1; max-width: 72px; }
.days span { padding-inline: 4px; white-space: nowrap; }
.days :checked + span { background: var(--accent); color: var(--on-accent); }

.rule { display: grid; gap: 10px; padding: 12px; border: 1px solid var(--line); border-radius: 10px; }
.fields { display: flex; flex-wrap: wrap; align-items: end; gap: 8px; }
.fields > .hint { padding-bottom: 7px; }
.field { display: grid; gap: 2px; }
.field span { color: var(--faint); font-size: 12px; }
.field :is(input, select) { height: 34px; padding: 0 8px; border: 1px solid var(--edge); border-radius: 8px; background: var(--surface); }
@media (pointer: coarse) {
  .chip span { min-height: 38px; border-radius: 19px; }
  .field :is(input, select) { height: 40px; font-size: 16px; }
}
@media (prefers-reduced-motion: no-preference) {
  .switch, .switch::before { transition: background .15s, margin .15s; }
}
@media (forced-colors: active) {
  .switch { appearance: auto; }
  .days :checked + span { outline: 2px solid Highlight; }
}`;
