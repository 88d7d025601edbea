const PALETTE = ["#2166ac", "#d9822b", "#1b9e77", "#c2408a", "#6a51a3", "#8c6d31", "#17a2b8", "#555555"];
const SVG_TAGS = new Set(["svg", "line", "circle", "text", "title", "rect"]);
const byId = (id) => document.getElementById(id);

// Children are appended as nodes or as text, never parsed, so a name cannot become markup.
function make(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function offer(id, names) {
  const select = byId(id), chosen = select.selectedOptions[0]?.text;
  select.replaceChildren(...names.map((name, index) => make("option", { value: index }, name)));
  select.selectedIndex = Math.max(0, names.indexOf(chosen));
  select.parentNode.hidden = names.length < 2;
  return select.selectedIndex;
}

function drawIntervals(gap) {
  const x = (tau) => 230 + 220 * tau, ticks = [-1, -0.5, 0, 0.5, 1];
  const upright = (tau, look) => make("line", { x1: x(tau), x2: x(tau), y1: -5, y2: 25, ...look });
  const rows = gap.predictors.map((predictor) => {
    const colour = PALETTE[Number(predictor.rival)];
    const plot = make("svg", {}, ...ticks.map((tau) => upright(tau, { stroke: tau ? "#e4e8ee" : "#8892a0" })));
    if (gap.ceiling !== null) plot.append(upright(gap.ceiling, { stroke: "#1c2430", "stroke-dasharray": "3 3" }));
    if (predictor.interval) {
      const [x1, x2] = predictor.interval.map(x);
      plot.append(make("line", { x1, x2, y1: 10, y2: 10, stroke: colour, "stroke-width": 2, class: "interval" }));
    }
    if (predictor.tau !== null) plot.append(make("circle", { cx: x(predictor.tau), cy: 10, r: 4.5, fill: colour }));
    const value = predictor.tau === null ? "n/a" : twoDigits(predictor.tau);
    return make("tr", {}, make("th", {}, predictor.name), make("td", {}, value), make("td", {}, plot));
  });
  const named = make("svg", {}, make("text", { x: x(0), y: 12, "text-anchor": "middle" }, `Kendall's τ with the ${gap.name}`));
  const axis = make("svg", {}, ...ticks.map((tau) => make("text", { x: x(tau), y: 14, "text-anchor": "middle" }, String(tau))));
  byId("intervals").replaceChildren(make("tbody", {}, ...rows, make("tr", {}, make("th", {}), make("td", {}), make("td", {}, axis, named))));
}

function drawHeat(view, gap) {
  if (!view.hparams.length) return byId("heat").replaceChildren(make("caption", {}, "No hyperparameter is known to vary."));
  const cell = ([psi, reason]) => {
    if (psi === null) return make("td", { title: reason }, "n/a");
    const colour = psi > 0 ? "33 102 172" : "178 24 43";
    return make("td", { style: `background: rgb(${colour} / ${0.6 * Math.abs(psi)})` }, twoDigits(psi));
  };
  const rows = gap.predictors.filter((p) => !p.rival).map((p) => make("tr", {}, make("th", {}, p.name), ...p.psi.map(cell)));
  const header = make("tr", {}, make("th", {}), ...view.hparams.map((hparam) => make("th", {}, hparam.name)));
  byId("heat").replaceChildren(make("thead", {}, header), make("tbody", {}, ...rows));
}

function scale(values, from, to, allowLog) {
  let low = values.reduce((a, b) => Math.min(a, b)), high = values.reduce((a, b) => Math.max(a, b));
  const log = allowLog && low > 0 && high > 50 * low, bend = log ? Math.log : (value) => value;
  [low, high] = [bend(low), bend(high)];
  const place = (value) => from + (to - from) * (0.04 + 0.92 * (high > low ? (bend(value) - low) / (high - low) : 0.5));
  const ticks = log ? roundTicks(low / Math.LN10, high / Math.LN10, 1).map((power) => 10 ** power) : roundTicks(low, high, 0);
  const label = (tick) => (tick && Math.abs(Math.log10(Math.abs(tick))) > 3.5 ? Number(tick.toPrecision(10)).toExponential() : String(Number(tick.toPrecision(10))));
  return { place, ticks, label, log };
}

// Two to five multiples of 1, 2 or 5 times a power of ten.
function roundTicks(low, high, smallestStep) {
  if (!(high > low)) return [low];
  const power = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = Math.max(smallestStep, [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) < 5) * power);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function twoDigits(value) {
  return value.toFixed(2).replace("-0.00", "0.00");
}

function drawScatter(view, gap, predictor, colourOf) {
  const xs = predictor.values;
  const shown = [...xs.keys()].filter((index) => typeof xs[index] === "number" && gap.values[index] !== null);
  if (!shown.length) return make("figure", {}, make("figcaption", {}, `${predictor.name}: no values`));
  const x = scale(shown.map((i) => xs[i]), 62, 310, true), y = scale(shown.map((i) => gap.values[i]), 195, 5, false);
  const plot = make("svg", { viewBox: "0 0 330 235", role: "img" },
    make("rect", { x: 62, y: 5, width: 248, height: 190, fill: "none", stroke: "#c9d0da" }),
    ...x.ticks.map((tick) => make("text", { x: x.place(tick), y: 210, "text-anchor": "middle" }, x.label(tick))),
    ...y.ticks.map((tick) => make("text", { x: 57, y: y.place(tick) + 4, "text-anchor": "end" }, y.label(tick))),
    make("text", { x: 186, y: 227, "text-anchor": "middle" }, predictor.name.slice(0, 32) + (x.log ? " (log scale)" : "")),
    make("text", { transform: "translate(12 100) rotate(-90)", "text-anchor": "middle" }, gap.name));
  for (const i of shown) {
    const look = { cx: x.place(xs[i]), cy: y.place(gap.values[i]), r: shown.length > 150 ? 2 : 3.5, fill: colourOf(i), opacity: 0.75 };
    plot.append(make("circle", look, make("title", {}, view.models[i])));
  }
  const tau = predictor.tau === null ? "" : `, τ = ${twoDigits(predictor.tau)}`;
  return make("figure", {}, make("figcaption", {}, predictor.name + tau), plot);
}

function draw() {
  const view = views[offer("view", views.map((entry) => entry.name))];
  const gap = view.gaps[offer("gap", view.gaps.map((entry) => entry.name))];
  const strongest = gap.predictors.find((p) => p.rival)?.name.replace(/^minus | alone$/g, "");
  const hparams = [...view.hparams].sort((a, b) => (b.name === strongest) - (a.name === strongest));
  const hparam = hparams[offer("colour", hparams.map((entry) => entry.name))];
  const count = hparam?.levels.length ?? 1;
  const colour = (level) => (count <= PALETTE.length ? PALETTE[level] : `hsl(${250 - (220 * level) / (count - 1)} 65% 45%)`);
  const keys = (hparam?.levels ?? []).map((label, level) => make("span", {}, make("i", { style: `background: ${colour(level)}` }), `${hparam.name} = ${label}`));
  byId("legend").replaceChildren(...keys.filter((_, level) => level % Math.ceil(count / 12) === 0));
  drawIntervals(gap);
  drawHeat(view, gap);
  const measures = gap.predictors.filter((predictor) => !predictor.rival);
  byId("scatters").replaceChildren(...measures.map((p) => drawScatter(view, gap, p, (i) => colour(hparam?.of[i] ?? 0))));
}

byId("controls").addEventListener("change", draw);
draw();
