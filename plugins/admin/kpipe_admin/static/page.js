// Builds the page's parts. All text goes in as text nodes, so none of it can become markup.

export const $ = (selector) => document.querySelector(selector);
export const number = (n) => (n == null ? "unknown" : Math.round(n).toLocaleString("en"));
export const place = (p) => `${p.topic}[${p.partition}]`;

export function element(tag, content, className = "") {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...[content].flat());
  return made;
}

export function table(columns, rows, whenEmpty = "None.") {
  if (!rows.length) return element("p", whenEmpty);
  const cell = (value, index) => {
    const text = typeof value === "number" ? number(value) : (value ?? "");
    const made = element("td", text, text.length < 20 ? "short" : "");
    made.dataset.label = columns[index];
    return made;
  };
  return element("table", [
    element("thead", element("tr", columns.map((name) => element("th", name)))),
    element("tbody", rows.map((row) => element("tr", row.map(cell)))),
  ]);
}

// Leaves alone what is the same, or holds text that someone is about to copy.
export function fill(selector, ...children) {
  const parent = $(selector);
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && parent.contains(selection.anchorNode);
  const isSame = children.length === parent.children.length &&
    children.every((child, index) => child.isEqualNode(parent.children[index]));
  if (!isSame && !isSelected) parent.replaceChildren(...children);
}

// A choice that has gone stays chosen, so that an action never turns to another target unseen.
export function offer(selector, choices) {
  const [chosen] = $(selector).selectedOptions;
  const options = choices.map(([label, value]) => new Option(label, JSON.stringify(value)));
  if (chosen && !options.some((option) => option.value === chosen.value)) {
    options.push(chosen.cloneNode(true));
  }
  fill(selector, ...options);
  if (chosen) $(selector).value = chosen.value;
}

export function chart(selector, label, color) {
  const box = $(selector);
  const axis = { stroke: "#7d8794", grid: { stroke: "#7d879433", width: 1 }, ticks: { show: false } };
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");
  const plot = new uPlot({
    width: 300,
    height: 130,
    legend: { show: false },
    cursor: { show: false },
    scales: { y: { range: (_, __, max) => [0, Math.max(max * 1.1, 5)] } },
    axes: [
      { ...axis, size: 24, space: 90, incrs: [1, 5, 10, 30, 60, 120, 300], values: (_, at) => at.map(clock) },
      { ...axis, size: 48, values: (_, at) => at.map(compact.format) },
    ],
    series: [{}, { label, stroke: color, fill: `${color}22`, width: 2, points: { show: false } }],
  }, [[], []], box);
  new ResizeObserver(() => plot.setSize({ width: box.clientWidth, height: 130 })).observe(box);
  return plot;
}

export function confirmed(question, consequence, ...preview) {
  const dialog = $("dialog");
  $("#question").textContent = question;
  $("#consequence").textContent = consequence;
  $("#preview").replaceChildren(...preview);
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}
