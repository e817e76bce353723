// The buttons and forms that act on a consumer.

import { call } from "./api.js";
import { $, confirmed, element, number, place, table } from "./page.js";

const scope = () => ({ target: JSON.parse($("#scope").value), name: $("#scope").selectedOptions[0].text });
const lettersAsked = () => ({
  target: JSON.parse($("#consumer").value),
  error: $("#list-letters").elements.error.value || null,
});

// `action` resolves to an outcome, or to nothing if there is none to show.
async function report(selector, title, action) {
  const box = $(selector);
  box.replaceChildren(element("p", `${title}…`));
  try {
    const outcome = await action();
    const lines = (outcome?.acks ?? []).map((ack) =>
      element("p", `${title}, ${ack.instance}: ${ack.detail}`, ack.ok ? "" : "failed"));
    if (outcome?.unmoved.length) lines.push(element("p", `Not moved: ${outcome.unmoved.join(", ")}`, "failed"));
    box.replaceChildren(...lines);
  } catch (error) {
    box.replaceChildren(element("p", error.message, "failed"));
  }
}

export function onSubmit(selector, action) {
  $(selector).addEventListener("submit", (event) => {
    event.preventDefault();
    action(event.target.elements);
  });
}

for (const button of document.querySelectorAll("[data-switch]")) {
  button.addEventListener("click", () => report("#outcome", button.textContent, async () => {
    const { target, name } = scope();
    const action = button.dataset.switch;
    const leaves = action === "stop" || action === "restart";
    const consequence = "Its instances drain, commit and leave the group, with all their topics.";
    if (leaves && !(await confirmed(`${button.textContent} ${name}?`, consequence))) return null;
    return call(action, { target });
  }));
}

onSubmit("#set-workers", ({ workers }) => report("#outcome", "Workers", () =>
  call("workers", { target: scope().target, workers: workers.valueAsNumber })));

$("#move").elements.to.addEventListener("change", ({ target }) => {
  $("#when").hidden = target.value !== "time";
  $("#move").elements.time.required = target.value === "time";
});

function effect({ offset, committed }) {
  if (committed == null) return "unknown";
  if (offset === committed) return "none";
  return `${number(Math.abs(offset - committed))} ${offset > committed ? "let go" : "to run again"}`;
}

onSubmit("#move", ({ to, time }) => report("#outcome", "Move", async () => {
  const { target, name } = scope();
  const moment = to.value === "time" ? new Date(time.value).toISOString() : to.value;
  const plan = await call("offsets/preview", { target, to: moment });
  const rows = plan.moves.map((move) => [place(move), move.committed, move.offset, effect(move)]);
  const preview = table(["Partition", "Now", "After", "Effect"], rows);
  const yes = await confirmed(`Move ${name} to ${moment}?`, "Running work is cut off.", preview);
  return yes ? call("offsets", plan) : null;
}));

async function fetchLetters(asked) {
  const [ack] = (await call("dead-letters/list", asked)).acks;
  if (!ack.ok) throw new Error(ack.detail);
  const { waiting, more, latest } = ack.letters;
  if (JSON.stringify(asked.target) === $("#consumer").value) {
    const when = (letter) => letter.written_at && new Date(letter.written_at).toLocaleString();
    const rows = latest.map((letter) => [letter.source, when(letter), letter.key, letter.step, letter.error]);
    $("#waiting").textContent = `${number(waiting)}${more ? " or more" : ""} waiting`;
    const asOf = element("p", `As of ${new Date().toLocaleTimeString()}. The latest:`);
    $("#letters").replaceChildren(asOf, table(["Source", "Written", "Key", "Step", "Error"], rows));
  }
  return ack.letters;
}

export const listLetters = () => report("#letters-outcome", "Reading", async () => {
  await fetchLetters(lettersAsked());
});

onSubmit("#list-letters", listLetters);

$("#replay").addEventListener("click", () => report("#letters-outcome", "Replay", async () => {
  const asked = lettersAsked();
  const { waiting, more, errors } = await fetchLetters(asked);
  const yes = await confirmed(
    `Replay ${number(waiting)}${more ? " or more" : ""} of ${asked.target.consumer}'s dead letters?`,
    "They go back to their source topics, where every group reads them again.",
    table(["Error", "Letters"], Object.entries(errors)),
  );
  if (!yes) return null;
  const outcome = await call("dead-letters/replay", asked);
  await fetchLetters(asked);
  return outcome;
}));
