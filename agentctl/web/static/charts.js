// Draws each figure with Plotly once it comes into view. The server has worked out every number.
"use strict";

(() => {
  const MAX_LINES_IN_ONE_HOVER = 8;
  const DASH_ARRAYS = { solid: "", dash: "6 3", dot: "2 2", dashdot: "7 2 2 2" };
  const CONFIG = {
    responsive: true,
    displaylogo: false,
    typesetMath: false,
    showTips: false,
    modeBarButtons: [["zoom2d", "pan2d", "autoScale2d"]],
  };
  const figures = () => [...document.querySelectorAll("figure[data-id]")];
  const query = () => new URLSearchParams(location.search);
  const inView = new Set();
  // The requests for the present view, by metric, and the figures that show their answers.
  let [requests, drawn] = [new Map(), new Set()];

  function remember(change) {
    const changed = query();
    change(changed);
    history.replaceState(null, "", `?${changed}${location.hash}`);
  }

  // Plotly reads a few HTML tags in any text that it is given.
  const asText = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt()};`);

  function zooms() {
    try {
      return { ...JSON.parse(query().get("zoom")) };
    } catch {
      return {};
    }
  }

  function rememberZoom(figure) {
    const { xaxis, yaxis } = figure.querySelector(".plot").layout;
    const ranges = [xaxis, yaxis].map((axis) => (axis.autorange ? null : axis.range));
    const rounded = ranges.map((range) => range?.map((end) => Number(end.toPrecision(6))));
    const text = JSON.stringify({ ...zooms(), [figure.dataset.id]: ranges.some(Boolean) ? rounded : undefined });
    remember((changed) => (text === "{}" ? changed.delete("zoom") : changed.set("zoom", text)));
  }

  async function plot(figure, traces, x, y, hovermode, more) {
    const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
    const axis = (own, range) => ({
      gridcolor: colour("rule"),
      zeroline: false,
      automargin: true,
      ...(Array.isArray(range) ? { range } : { autorange: true }),
      ...own,
    });
    const [box, zoom] = [figure.querySelector(".plot"), zooms()[figure.dataset.id]];
    const isNew = !box.layout;
    const layout = {
      xaxis: axis(x, zoom?.[0]),
      yaxis: axis(y, zoom?.[1]),
      ...more,
      hovermode,
      hoverlabel: { bgcolor: colour("card"), font: { color: colour("ink") }, namelength: -1 },
      margin: { l: 44, r: 8, t: 22, b: 36 },
      font: { color: colour("dim"), family: "system-ui, sans-serif", size: 11 },
      modebar: { bgcolor: "rgba(0,0,0,0)", color: colour("dim"), activecolor: colour("ink") },
      paper_bgcolor: colour("card"),
      plot_bgcolor: colour("card"),
      showlegend: false,
      // On a phone, a drag has to scroll the page.
      dragmode: box.layout?.dragmode ?? (matchMedia("(pointer: coarse)").matches ? false : "zoom"),
    };
    await Plotly.react(box, traces, layout, CONFIG);
    if (isNew) box.on("plotly_relayout", () => rememberZoom(figure));
    return isNew;
  }

  function tracesOf(line) {
    const hasMarkers = line.x.length <= 20;
    const edge = { x: line.x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
    const [low, high] = line.band;
    const band = low ? [{ ...edge, y: low }, { ...edge, y: high, fill: "tonexty", fillcolor: `${line.colour}33` }] : [];
    const centre = {
      x: line.x,
      y: line.y,
      name: asText(line.hover),
      mode: hasMarkers ? "lines+markers" : "lines",
      line: { color: line.colour, dash: line.dash, width: 1.7 },
      marker: { size: 5 },
      hovertemplate: "%{y:,.5~g}",
    };
    const marker = { symbol: "x", size: 10, color: line.colour };
    const end = { x: line.x.slice(-1), y: line.y.slice(-1), mode: "markers", marker, hoverinfo: "skip" };
    return [...band, centre, ...(line.is_cut_short ? [end] : [])];
  }

  function legendEntry(line, isShown) {
    const button = document.createElement("button");
    button.innerHTML = '<svg width="22" height="8"><path d="M0 4H22" stroke-width="3"/></svg>';
    button.querySelector("path").setAttribute("stroke", line.colour);
    button.querySelector("path").setAttribute("stroke-dasharray", DASH_ARRAYS[line.dash]);
    button.append(line.legend);
    button.setAttribute("aria-pressed", isShown);
    button.addEventListener("click", () => {
      remember((changed) => (isShown ? changed.append("hide", line.label) : changed.delete("hide", line.label)));
      redraw();
    });
    return button;
  }

  async function request(figure) {
    const address = new URL(`/charts?${figure.parentElement.dataset.source}`, location.origin);
    address.searchParams.set("key", figure.dataset.key);
    for (const [name, value] of controls()) address.searchParams.set(name, value);
    const response = await fetch(address, { cache: "no-store" });
    const answer = await response.json().catch(() => ({ error: `The server answers with status ${response.status}.` }));
    if (!response.ok) throw new Error(answer.error);
    return answer;
  }

  async function drawCurves(figure) {
    const { key, env } = figure.dataset;
    const asked = requests;
    if (!asked.has(key)) asked.set(key, request(figure));
    const answer = await asked.get(key);
    if (asked !== requests) return;
    const panel = Object.hasOwn(answer, env) ? answer[env] : null;
    figure.hidden = !panel;
    if (!panel) return;
    const hidden = query().getAll("hide");
    const lines = panel.lines.filter((line) => !hidden.includes(line.label));
    const values = lines.flatMap((line) => line.y);
    const wantsLog = query().get("log") === "true";
    const isLog = wantsLog && values.some((value) => value > 0);
    const notes = [panel.note];
    if (wantsLog && values.some((value) => value <= 0)) {
      notes.push(isLog ? "The log scale hides values of 0 and below" : "No value is above 0, so the scale stays linear");
    }
    figure.querySelector("p").textContent = notes.filter(Boolean).join(". ");
    const entries = new Map(panel.lines.map((line) => [line.label, line]));
    const legend = figure.querySelector(".legend");
    const scrolled = legend.scrollTop;
    legend.replaceChildren(...[...entries.values()].map((line) => legendEntry(line, !hidden.includes(line.label))));
    legend.scrollTop = scrolled;
    const hover = lines.length > MAX_LINES_IN_ONE_HOVER ? "closest" : "x unified";
    const x = { title: { text: panel.axis, standoff: 4 }, type: "linear", hoverformat: ",.7~r" };
    await plot(figure, lines.flatMap(tracesOf), x, { type: isLog ? "log" : "linear" }, hover);
  }

  async function drawEffect(figure) {
    const { key, values, scores, score, run_ids, states } = JSON.parse(figure.dataset.effect);
    const isText = typeof values[0] === "string";
    const [low, high] = [Math.min, Math.max].map((end) => values.reduce((a, b) => end(a, b)));
    const type = isText ? "category" : low > 0 && high / low >= 10 ? "log" : "linear";
    const trace = (isScored, own) => {
      const kept = (all) => all.filter((_, index) => (scores[index] !== null) === isScored);
      const [x, y] = [kept(isText ? values.map(asText) : values), kept(scores.map((value) => value ?? 0))];
      return { x, y, text: kept(states), customdata: kept(run_ids), mode: "markers", ...own };
    };
    const points = trace(true, {
      marker: { color: "#0072b2", size: 9, opacity: 0.7 },
      hovertemplate: "%{x}: %{y:,.5~g}<extra></extra>",
    });
    const crosses = trace(false, { yaxis: "y2", hovertemplate: "%{x}: %{text}<extra></extra>" });
    const colours = crosses.text.map((state) => (/failed|lost/.test(state) ? "#d55e00" : "#777777"));
    crosses.marker = { symbol: "x", size: 9, color: colours };
    const distinct = [...new Set(values)];
    const isGrid = !isText && distinct.length <= Math.min(6, values.length / 2);
    const ticks = isGrid ? { tickvals: distinct, ticktext: distinct.map(String) } : {};
    const x = { title: { text: asText(key), standoff: 4 }, type, exponentformat: "e", ...ticks };
    const unscored = crosses.x.length ? ` The crosses below have no score: ${[...new Set(crosses.text)].join(", ")}.` : "";
    figure.querySelector("p").textContent = `Each point is one training, and leads to it.${unscored}`;
    const y = { title: { text: asText(score), standoff: 4 }, domain: [unscored ? 0.14 : 0, 1] };
    // The crosses have a strip of their own, so that none is read as a score.
    const strip = unscored && { yaxis2: { domain: [0, 0.1], visible: false, fixedrange: true } };
    if (unscored) x.anchor = "y2";
    if (await plot(figure, unscored ? [points, crosses] : [points], x, y, "closest", strip)) {
      figure.querySelector(".plot").on("plotly_click", (event) => location.assign(`/runs/${event.points[0].customdata}`));
    }
  }

  async function drawGrid(figure) {
    const { axis, names, is_log, traces, score, note } = JSON.parse(figure.dataset.grid);
    const hidden = query().getAll("hide");
    const lines = traces.map((trace) => ({ ...trace, hover: trace.label, legend: trace.label, band: [trace.low, trace.high] }));
    const shown = lines.filter((line) => !hidden.includes(line.label));
    // Named values have no order, so each gets a bar and not a line through them.
    const withBars = (line, index) => {
      const distances = (ends) => ends.map((end, at) => Math.abs(end - line.y[at]));
      const error_y = { array: distances(line.high), arrayminus: distances(line.low), color: line.colour, width: 0 };
      const x = line.x.map((at) => at + ((index + 0.5) / shown.length - 0.5) / 2);
      return { ...tracesOf({ ...line, band: [] })[0], x, error_y, mode: "markers", marker: { size: 8, color: line.colour } };
    };
    const ticks = names.length ? { tickvals: names.map((_, at) => at), ticktext: names.map(asText) } : {};
    const x = { title: { text: asText(axis), standoff: 4 }, type: is_log ? "log" : "linear", ...ticks };
    figure.querySelector("p").textContent = note;
    figure.querySelector(".legend").replaceChildren(...lines.map((line) => legendEntry(line, shown.includes(line))));
    const hover = names.length || shown.length > MAX_LINES_IN_ONE_HOVER ? "closest" : "x unified";
    const y = { title: { text: asText(score), standoff: 4 } };
    await plot(figure, shown.flatMap(names.length ? withBars : tracesOf), x, y, hover);
  }

  async function draw(figure) {
    if (drawn.has(figure)) return;
    drawn.add(figure);
    try {
      await (figure.dataset.grid ? drawGrid : figure.dataset.effect ? drawEffect : drawCurves)(figure);
    } catch (error) {
      figure.querySelector("p").textContent = `This could not be drawn: ${error.message}`;
    }
    figure.dataset.drawn = "";
  }

  function redraw() {
    drawn = new Set();
    // A figure without a curve is hidden, and so never comes into view to find that it has one now.
    return Promise.all(figures().filter((figure) => figure.hidden || inView.has(figure)).map(draw));
  }

  function controls() {
    const fields = [...document.querySelectorAll("[data-redraws]")];
    return fields.filter((field) => field.type !== "checkbox" || field.checked).map((field) => [field.name, field.value]);
  }

  document.addEventListener("change", ({ target }) => {
    if (!("redraws" in target.dataset)) return;
    const isOff = target.type === "checkbox" && !target.checked;
    const change = (changed) => (isOff ? changed.delete(target.name) : changed.set(target.name, target.value));
    remember(change);
    if (["x", "log", "chain"].includes(target.name)) remember((changed) => changed.delete("zoom"));
    const csv = document.getElementById("curves-csv");
    const address = new URL(csv.href);
    change(address.searchParams);
    csv.href = address;
    requests = new Map();
    redraw();
  });

  const watcher = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries) {
        isIntersecting ? inView.add(target) : inView.delete(target);
        if (isIntersecting) draw(target);
      }
    },
    { rootMargin: "100px" },
  );
  figures().forEach((figure) => watcher.observe(figure));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);

  // Takes in a fresh copy of the page, in which a run may have gained its first or further metrics.
  window.updateCharts = (fresh) => {
    for (const section of document.querySelectorAll("[data-figures]")) {
      const freshSection = fresh.getElementById(section.id);
      const grid = section.querySelector(".charts");
      const known = new Map([...grid.children].map((figure) => [figure.dataset.id, figure]));
      section.hidden = freshSection.hidden;
      const freshGrid = freshSection.querySelector(".charts");
      Object.assign(grid.dataset, freshGrid.dataset);
      [...freshGrid.children].forEach((figure, index) => {
        const own = known.get(figure.dataset.id);
        if (own) return Object.assign(own.dataset, figure.dataset);
        grid.insertBefore(figure, grid.children[index] ?? null);
        watcher.observe(figure);
      });
    }
    requests = new Map();
    return redraw();
  };
  window.charts = { plot, tracesOf };
})();
