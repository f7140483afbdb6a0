// Draws the figures that the server makes, in the viewer's theme, and keeps them up to date.
const EVERY_MS = 15000;
const CONFIG = { displayModeBar: false, responsive: true, showTips: false };
const holder = document.querySelector("[data-plots]");
const probe = document.body.appendChild(document.createElement("i"));
let figures = {};

function colour(variable, className = "") {
  probe.className = className;
  probe.style.color = `var(${variable})`;
  return getComputedStyle(probe).color;
}

function themed({ data, layout }) {
  const [card, line, muted, text] = ["--card", "--line", "--muted", "--text"].map((name) => colour(name));
  const axis = { gridcolor: line, linecolor: line, zeroline: false, automargin: true };
  const traces = structuredClone(data).map((trace) => {
    const fill = colour("--fill", trace.meta);
    const hatch = { bgcolor: fill, fgcolor: card, fgopacity: 0.55, size: 7, solidity: 0.16 };
    trace.marker = { ...trace.marker, color: fill };
    if (trace.marker.pattern) Object.assign(trace.marker.pattern, hatch);
    if (trace.line) trace.line.color = fill;
    if (trace.fillpattern) Object.assign(Object.assign(trace, { fillcolor: fill }).fillpattern, hatch);
    return trace;
  });
  return [traces, {
    ...layout,
    uirevision: "kept",
    // On a phone, a drag has to scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    paper_bgcolor: card,
    plot_bgcolor: card,
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: muted },
    margin: { l: 12, r: 16, t: 12, b: 12, pad: 4 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal", font: { size: 11 } },
    hoverlabel: { bgcolor: card, bordercolor: line, font: { color: text }, namelength: -1 },
    xaxis: { ...axis, showgrid: false, tickangle: 0, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  }];
}

function draw() {
  for (const plot of holder.querySelectorAll("[data-plot]")) {
    const figure = figures[plot.dataset.plot];
    plot.hidden = !figure;
    plot.nextElementSibling.hidden = figure !== null;
    if (figure) Plotly.react(plot, ...themed(figure), CONFIG);
  }
}

async function refresh() {
  if (!document.hidden) {
    // While the server is away, the plots stay as they are.
    figures = await fetch(holder.dataset.plots).then((reply) => reply.json()).catch(() => figures);
    draw();
  }
  setTimeout(refresh, document.hidden ? 1000 : EVERY_MS);
}

if (holder) {
  document.addEventListener("swif:theme", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
  refresh();
}
