// Elements, numbers and pictures. Text only ever enters the page as a text node.

const SVG_TAGS = new Set(["svg", "g", "rect", "text", "path", "polyline", "title"]);

export function element(tag, attributes, ...children) {
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat().filter((child) => child !== null));
  return made;
}

export const count = (number) => number.toLocaleString("en");

export function time(micros) {
  if (micros < 1e6) return `${(micros / 1e3).toFixed(micros < 1e4 ? 1 : 0)} ms`;
  return micros < 120e6 ? `${(micros / 1e6).toFixed(1)} s` : `${(micros / 60e6).toFixed(1)} min`;
}

export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  return `${(number / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

const picture = (width, height, ...parts) => element("div", { class: "drawing" }, element("svg", { width, height }, ...parts));
const ending = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);

const BOX = { width: 200, height: 76, across: 228, down: 90 };

// Rows flow from left to right. Each leaf has a line of its own, and an operator is on that of its first input.
export function planGraph(operators, hottest) {
  const [lines, columns] = [[], []];
  let leaves = 0;
  operators.forEach(({ inputs }, place) => {
    lines[place] = inputs.length ? lines[inputs[0]] : leaves++;
    columns[place] = Math.max(-1, ...inputs.map((input) => columns[input])) + 1;
  });
  const corner = (place) => [1 + columns[place] * BOX.across, 1 + lines[place] * BOX.down];
  const edge = (from, to) => {
    const [[x1, y1], [x2, y2], middle] = [corner(from), corner(to), BOX.height / 2];
    return element("path", { class: "edge", d: `M${x1 + BOX.width},${y1 + middle}H${x2 - 14}V${y2 + middle}H${x2}` });
  };
  const box = (operator, place) => {
    const memory = [
      operator.peak_bytes ? `${bytes(operator.peak_bytes)} memory` : "",
      operator.spilled_bytes ? `${bytes(operator.spilled_bytes)} spilled` : "",
    ];
    const texts = [
      ["name", operator.name + (operator === hottest ? " (hottest)" : "")],
      ["faint", ending(operator.detail, 28)],
      ["", `${count(operator.rows)} rows, ${time(operator.time)}`],
      ["", memory.filter(Boolean).join(", ")],
    ].filter(([, text]) => text);
    return element(
      "g",
      { class: operator === hottest ? "hot" : "", transform: `translate(${corner(place)})` },
      element("title", {}, operator.detail || operator.name),
      element("rect", { class: "box", width: BOX.width, height: BOX.height, rx: 6 }),
      texts.map(([kind, text], line) => element("text", { class: kind, x: 8, y: 18 + 16 * line }, text)),
    );
  };
  const edges = operators.flatMap(({ inputs }, place) => inputs.map((input) => edge(input, place)));
  return picture((Math.max(0, ...columns) + 1) * BOX.across, leaves * BOX.down, edges, operators.map(box));
}

// Tasks that overlap in one place get lanes of their own.
export function timeline(tasks, start, duration) {
  const [left, width, lanes] = [170, 900, []];
  const x = (moment) => left + (width * (moment - start)) / Math.max(duration, 1);
  const ordered = tasks.toSorted((a, b) => a.place.localeCompare(b.place) || a.started - b.started);
  const bars = ordered.map((task) => {
    let lane = lanes.findIndex(({ place, free }) => place === task.place && free <= task.started);
    lane = lane < 0 ? lanes.length : lane;
    lanes[lane] = { place: task.place, free: task.ended };
    const shape = { x: x(task.started), y: 18 * lane, width: Math.max(2, x(task.ended) - x(task.started)), height: 14 };
    const title = `Partition ${task.partition}: ${time(task.ended - task.started)}${task.has_failed ? ", failed" : ""}`;
    return element("rect", { class: task.has_failed ? "task failed" : "task", ...shape }, element("title", {}, title));
  });
  const names = lanes.map(({ place }, lane) => element("text", { class: "faint", y: 18 * lane + 11 }, place));
  const end = element("text", { class: "faint", x: left + width, y: 18 * lanes.length + 12, "text-anchor": "end" }, time(duration));
  return picture(left + width + 2, 18 * lanes.length + 16, names, bars, end);
}

export function chart(title, values, show) {
  const [most, width, height] = [Math.max(1, ...values), 900, 70];
  const points = values.map((value, at) => `${(width * at) / Math.max(1, values.length - 1)},${20 + height * (1 - value / most)}`);
  const heading = element("text", { y: 12 }, `${title}: ${show(values.at(-1))} now, ${show(most)} at most`);
  return picture(width, height + 30, heading, element("polyline", { class: "curve", points: points.join(" ") }));
}
