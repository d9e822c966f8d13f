// The health line. A source that is out of date is null here, so nothing that rests on it is green.

import { counted, h, number, pill } from "./dom.js";
import { duration } from "./time.js";

// The count of events that wait trails the mirror by a second or two.
const MIRROR_SLACK_SECONDS = 5;
const VERDICTS = { bad: "Failing", wait: "Needs a look", unknown: "Not known", good: "Healthy" };

const total = (stages, name) => stages.reduce((sum, stage) => sum + stage[name], 0);

function mirror({ mirror: log, has_database, limits }) {
  if (!log) return ["plain", "no mirror"];
  if (!has_database) return ["unknown", "mirror: serve needs postgres.url to see it"];
  if (log.error) return ["bad", "mirror: its log cannot be read"];
  if (log.oldest_seconds <= MIRROR_SLACK_SECONDS) {
    if (log.silent_seconds === null) return ["bad", "mirror: none is running"];
    if (log.silent_seconds <= MIRROR_SLACK_SECONDS) return ["good", "mirror"];
    return ["wait", `mirror: silent for ${duration(1000 * log.silent_seconds)}`];
  }
  const behind = `${counted(log.unmirrored, "event")} behind, for ${duration(1000 * log.oldest_seconds)}`;
  return [log.oldest_seconds > limits.mirror_seconds || log.silent_seconds === null ? "bad" : "wait", `mirror: ${behind}`];
}

function workers({ workers: count, silent, lost, stages, shadow, troubles }) {
  const name = `${counted(count, "worker")}${lost.length ? `, ${lost.length} lost` : ""}`;
  const down = total(stages, "partitions") - total(stages, "running");
  if (down) return ["bad", `${name}, ${counted(down, "partition")} not running`];
  if (troubles.length) return [troubles[0].is_fault ? "bad" : "wait", `${name}: ${troubles[0].message}`];
  if (silent) return ["wait", `${name}, ${silent} silent`];
  return shadow ? ["wait", `${name} in shadow mode`] : [lost.length ? "wait" : "good", name];
}

function standbys({ stages, limits, workers: count }) {
  if (!count) return null;
  const [held, wanted, lag] = ["with_standby", "partitions", "standby_lag"].map((name) => total(stages, name));
  if (!held) return ["plain", "no standbys"];
  if (held < wanted) return ["wait", `standbys for ${held} of ${wanted} partitions`];
  return lag > limits.lag ? ["wait", `standbys ${number(lag)} behind`] : ["good", "standbys"];
}

function lag({ stages, limits, silent }) {
  if (silent || stages.some((stage) => stage.lag === null)) return null;
  const offsets = total(stages, "lag");
  return [offsets > limits.lag ? "wait" : "good", `lag ${number(offsets)}`];
}

function providers(status, charts) {
  const paused = new Set(status.providers.filter((each) => each.paused_since).map((each) => each.provider));
  if (paused.size) return ["bad", `${[...paused].join(", ")} paused`];
  if (!charts || charts.read_up_to || !status.workers) return null;
  if (charts.failing.length) return ["bad", `${charts.failing.join(", ")} failing`];
  const doubted = new Set(status.providers.filter((each) => each.failing_since).map((each) => each.provider));
  return doubted.size ? ["wait", `${[...doubted].join(", ")}: the last attempt failed`] : ["good", "providers"];
}

function deadLetters(letters, status) {
  // Only a worker can tell that an event is invalid.
  if (!letters.new) return status.workers ? ["good", "no new dead letters"] : null;
  return ["wait", `${counted(letters.new, "dead letter")} in ${letters.new_minutes} min`];
}

export function healthLine({ status, charts, letters }, isKafkaDown) {
  const engine = status?.is_dev ? { dev: ["plain", "tocsin dev: one process, without Kafka"] } : {
    mirror: status && mirror(status),
    Kafka: status ? ["good", "Kafka"] : isKafkaDown && ["bad", "Kafka cannot be used"],
    workers: status && workers(status),
    standbys: status && standbys(status),
    lag: status && lag(status),
  };
  const checks = Object.entries({
    ...engine,
    providers: status && providers(status, charts),
    "dead letters": status && letters && deadLetters(letters, status),
  }).map(([name, check]) => check || ["unknown", `${name}?`]);
  const worst = Object.keys(VERDICTS).find((tone) => checks.some(([each]) => each === tone));
  return [h(`b.${worst}`, VERDICTS[worst]), checks.map(([tone, text]) => pill(text, tone))];
}
