// Keeps the page up to date with the chosen consumer.

import { listLetters, onSubmit } from "./actions.js";
import { call, hasToken, takeTokenFromLink, useToken } from "./api.js";
import { $, chart, element, fill, number, offer, place, table } from "./page.js";

const REFRESH_MS = 1000;
const lagChart = chart("#lag-chart", "Lag", "#d9730d");
const rateChart = chart("#rate-chart", "Records a second", "#2f7de1");
const idOf = (consumer) => ({ group: consumer.group, consumer: consumer.name });
let shown = null;

function oldest(record) {
  if (!record || (record.age_seconds < 1 && !record.last_error)) return "";
  const step = record.step ? `, in ${record.step}, attempt ${record.attempt}` : "";
  const error = record.last_error ? `. ${record.last_error}` : "";
  return `@${record.offset} for ${record.age_seconds.toFixed(1)} s${step}${error}`;
}

function draw(consumer) {
  const id = idOf(consumer);
  const findings = consumer.findings.map((text) => element("li", text, "finding"));
  fill("#findings", ...(findings.length ? findings : [element("li", "Nothing is paused, stuck or waiting.")]));
  $("#lag").textContent = number(consumer.lag);
  $("#rate").textContent = number(consumer.rate);
  offer("#scope", [
    [`consumer ${consumer.name}`, id],
    [`group ${consumer.group}`, { group: consumer.group }],
    ...consumer.topics.map((topic) => [`topic ${topic}`, { ...id, topic }]),
    ...consumer.instances.map(({ instance }) => [`instance ${instance}`, { ...id, instance }]),
  ]);
  fill("#partitions", table(
    ["Partition", "Instance", "Committed", "Lag", "In flight", "Paused by", "Oldest unsettled record"],
    consumer.partitions.map((p) =>
      [place(p), p.instance, p.committed, p.lag, p.in_flight, p.paused_by.join(", "), oldest(p.oldest)]),
  ));
  fill("#instances", table(
    ["Instance", "State", "Lag", "Rate", "Workers"],
    consumer.instances.map(({ instance, state, rate, metrics }) =>
      [instance, state, metrics.lag, rate, `${number(metrics.workers)} of ${number(metrics.concurrency)}`]),
  ));
  const keys = consumer.instances.flatMap((instance) => instance.hot_keys).sort((a, b) => b.depth - a.depth);
  fill("#keys", table(
    ["Key", "Partition", "Unsettled"],
    keys.slice(0, 5).map((hot) => [hot.key ?? "(no key)", place(hot), hot.depth]),
  ));
  $("#dead-letters").hidden = !consumer.instances.some((instance) => instance.has_dead_letter_topic);
}

async function update() {
  const consumers = await call("consumers");
  offer("#consumer", consumers.map((each) => [`${each.name} in group ${each.group}`, idOf(each)]));
  const chosen = $("#consumer").value;
  const consumer = consumers.find((each) => JSON.stringify(idOf(each)) === chosen);
  if (!consumer) throw new Error("No instance reports. A pipeline needs with_admin(), with this admin topic and secret.");
  const isNew = chosen !== shown;
  shown = chosen;
  if (isNew) {
    for (const part of ["#scope", "#outcome", "#letters", "#waiting"]) $(part).replaceChildren();
  }
  draw(consumer);
  if (isNew && !$("#dead-letters").hidden) listLetters();
  const points = await call(`history?${new URLSearchParams(idOf(consumer))}`);
  const column = (index) => points.map((point) => point[index]);
  rateChart.setData([column(0), column(1)]);
  lagChart.setData([column(0), column(2)]);
}

async function refresh() {
  if (hasToken()) {
    const problem = await update().then(() => "", (error) => error.message);
    if ($("#connection").textContent !== problem) $("#connection").textContent = problem;
    $("main").classList.toggle("stale", Boolean(problem));
  }
  $("#sign-in").hidden = hasToken();
  $("#consumer").hidden = !hasToken() || !shown;
  $("main").hidden = !hasToken() || $("#consumer").value !== shown;
}

onSubmit("#sign-in", ({ token }) => {
  useToken(token.value);
  token.value = "";
  refresh();
});
$("#consumer").addEventListener("change", () => {
  $("main").hidden = true; // its buttons still aim at the last consumer
  refresh();
});
addEventListener("hashchange", takeTokenFromLink);

takeTokenFromLink();
for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
