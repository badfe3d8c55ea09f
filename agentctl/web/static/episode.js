// Has the server play one episode again, and draws its steps with the means of charts.js.
"use strict";

(() => {
  const [form, shown] = ["playing", "played"].map((id) => document.getElementById(id));
  if (!form) return;
  const button = form.querySelector("button");

  function element(tag, className, ...content) {
    const made = Object.assign(document.createElement(tag), { className });
    made.append(...content);
    return made;
  }

  async function request() {
    const address = new URL(`/charts/episode?${new URLSearchParams(new FormData(form))}`, location.origin);
    const response = await fetch(address, { method: "POST", headers: { "X-Requested-With": "fetch" } });
    const answer = await response.json().catch(() => ({ error: `The server answers with status ${response.status}.` }));
    if (!response.ok) throw new Error(answer.error);
    return answer;
  }

  function legendEntry({ text, matches, colour }) {
    const sign = element("span", "", "━ ");
    sign.style.color = colour;
    return element("div", matches ? "" : "card problem", sign, text);
  }

  async function draw({ title, legend, notes, panels }) {
    const figures = panels.map(({ name }) => element("figure", "", element("figcaption", "", name), element("div", "plot")));
    const remarks = notes.map((note) => element("p", "dim", note));
    shown.replaceChildren(element("h3", "", title), ...legend.map(legendEntry), ...remarks, element("div", "charts", ...figures));
    for (const [index, { name, lines }] of panels.entries()) {
      const traces = lines.flatMap(window.charts.tracesOf);
      // An action holds until the next one.
      if (name.startsWith("action")) for (const trace of traces) trace.line.shape = "hv";
      figures[index].dataset.id = `episode ${name}`;
      await window.charts.plot(figures[index], traces, { title: { text: "step", standoff: 4 } }, {}, "x unified");
      figures[index].dataset.drawn = "";
    }
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    button.disabled = true;
    shown.replaceChildren(element("p", "dim", "Playing…"));
    try {
      await draw(await request());
    } catch (error) {
      shown.replaceChildren(element("p", "card problem", error.message));
    }
    button.disabled = false;
  });
  button.disabled = false;
})();
