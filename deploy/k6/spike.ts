// A calm, a spike and a calm again. The thresholds hold only if something sheds the spike by priority.
//
//   k6 run --no-usage-report -e URL=http://127.0.0.1:8080/ -e CAPACITY=100 deploy/k6/spike.ts

import http from "k6/http";
import { Rate, Trend } from "k6/metrics";
import type { Options, Scenario } from "k6/options";

function setting(name: string, usual: number): number {
  const value = Number(__ENV[name] ?? usual);
  if (!Number.isInteger(value) || value < 1) {
    throw new Error(`${name} is ${__ENV[name]}: expected a whole number, 1 or more`);
  }
  return value;
}

const url: string = __ENV.URL ?? "";
if (!url) {
  throw new Error("no service to load: give -e URL=http://HOST:PORT/PATH");
}
/** Requests a second that the service can do. */
const capacity: number = setting("CAPACITY", 100);
const spikeSeconds: number = setting("SPIKE_SECONDS", 60);
/** The bound on p95 of what is served. A client gives up at one and a half times this. */
const p95Ms: number = setting("P95_MS", 2000);
const timeoutMs: number = Math.ceil(1.5 * p95Ms);
const calmSeconds: number = Math.ceil(spikeSeconds / 2);

const served = new Rate("served");
const servedDuration = new Trend("served_duration", true);

// A refusal is the gate at work, so only errors and time-outs count in http_req_failed.
http.setResponseCallback(http.expectedStatuses({ min: 200, max: 399 }, 429));

/** Arrivals do not wait for answers, or a slow service would slow the spike. */
function stage(load: number, start: number, seconds: number): Scenario {
  const rate = Math.ceil(load * capacity);
  return {
    executor: "constant-arrival-rate",
    rate,
    startTime: `${start}s`,
    duration: `${seconds}s`,
    preAllocatedVUs: Math.ceil((rate * timeoutMs) / 1000),
  };
}

export const options: Options = {
  discardResponseBodies: true,
  scenarios: {
    before: stage(0.3, 0, calmSeconds),
    spike: stage(3, calmSeconds, spikeSeconds),
    after: stage(0.3, calmSeconds + spikeSeconds, calmSeconds),
  },
  thresholds: {
    http_req_failed: ["rate<0.05"],
    served_duration: [`p(95)<${p95Ms}`],
    "served{priority:critical}": ["rate>0.8"],
    // A third would fit. Refusing everything must not pass.
    "served{scenario:spike}": ["rate>0.15"],
    "served{scenario:after}": ["rate>0.7"],
  },
};

export default function request(): void {
  const priority = Math.random() < 0.1 ? "critical" : "normal";
  const answer = http.get(url, { headers: { "x-priority": priority }, timeout: timeoutMs });
  const isServed = answer.status >= 200 && answer.status < 400;
  served.add(isServed, { priority });
  if (isServed) {
    servedDuration.add(answer.timings.duration);
  }
}
