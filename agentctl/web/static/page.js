// Keeps a page up to date, and keeps the ticks and the view when a link or a form leaves it.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
// What the server last sent for each part. The live one also holds what the user has done to it.
const sent = new Map(all("[data-part]").map((part) => [part.dataset.part, part.innerHTML]));
const ticks = new Set(new FormData(document.getElementById("ticks") ?? undefined).getAll("run"));
const boxes = () => all("input[form=ticks]");

function showTicks() {
  for (const box of boxes()) box.checked = ticks.has(box.value);
  const [button, tickAll] = ["compare", "tick-all"].map((id) => document.getElementById(id));
  if (!button) return;
  button.textContent = ticks.size ? `Compare ${ticks.size} ticked` : "Tick runs to compare";
  button.disabled = !ticks.size;
  tickAll.hidden = false;
  tickAll.checked = boxes().every((box) => box.checked);
}

function withTicks(query) {
  query.delete("run");
  for (const id of ticks) query.append("run", id);
  return query;
}

document.addEventListener("change", ({ target }) => {
  const changed = target.id === "tick-all" ? boxes() : boxes().filter((box) => box === target);
  if (!changed.length) return;
  for (const box of changed) target.checked ? ticks.add(box.value) : ticks.delete(box.value);
  history.replaceState(null, "", `?${withTicks(new URLSearchParams(location.search))}`);
  showTicks();
});

document.addEventListener("click", ({ target }) => {
  const link = target.closest("a[data-keeps-ticks], a[data-keeps-view]");
  if (!link) return;
  if ("keepsTicks" in link.dataset) {
    link.search = withTicks(new URLSearchParams(link.search));
  } else {
    const query = new URLSearchParams(location.search);
    query.delete("metric");
    query.set("all_metrics", "true");
    link.search = query;
  }
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  let query = new URLSearchParams(new FormData(form));
  if (form.id === "ticks" || "keepsTicks" in form.dataset) {
    withTicks(query);
  } else if ("keepsView" in form.dataset) {
    // The charts' controls have changed the address since this form was made.
    query = new URLSearchParams(location.search);
    const fields = all("[name]:not([type=hidden], [data-redraws])", form);
    for (const field of fields) query.delete(field.name);
    for (const field of fields) query.append(field.name, field.value);
  } else {
    return;
  }
  event.preventDefault();
  const address = new URL(form.action);
  address.search = new URLSearchParams([...query].filter(([, value]) => value));
  if (address.href === location.href) location.reload();
  else location.assign(address);
});

function isInUse(part) {
  const [selection, focused] = [getSelection(), document.activeElement];
  const isTyping = part.contains(focused) && focused.matches("input:not([type=checkbox])");
  return isTyping || (!selection.isCollapsed && selection.containsNode(part, true));
}

function replaceParts(fresh) {
  for (const part of all("[data-part]")) {
    const name = part.dataset.part;
    const content = fresh.querySelector(`[data-part=${name}]`)?.innerHTML;
    if (content === undefined || content === sent.get(name) || isInUse(part)) continue;
    const scrolled = all(".scroll", part).map((box) => box.scrollLeft);
    part.innerHTML = content;
    sent.set(name, content);
    all(".scroll", part).forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
  }
}

// A fresh copy of this page, or else why there is none. A page with a faulty field still is one.
async function fetchPage() {
  // An address with a password in it cannot be fetched, and the origin has none.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { cache: "no-store" }).catch(() => null);
  const text = await response?.text().catch(() => null);
  if (typeof text !== "string") return { cause: "The server does not answer." };
  const fresh = new DOMParser().parseFromString(text, "text/html");
  if (fresh.querySelector("[data-part]")) return { fresh };
  return { cause: fresh.getElementById("refusal")?.textContent ?? `The server answers with status ${response.status}.` };
}

async function keepUpToDate() {
  let [seconds, effort] = [Number(document.body.dataset.refresh), 0];
  while (seconds) {
    // A page that is slow to make asks less often, so that the trainings keep their cores.
    await new Promise((resolve) => setTimeout(resolve, Math.max(1000 * seconds, 5 * effort)));
    if (document.hidden) continue;
    const began = performance.now();
    const { fresh, cause } = await fetchPage();
    const stale = document.getElementById("stale");
    [stale.hidden, stale.textContent] = [!cause, cause ? `This page may be out of date. ${cause}` : ""];
    if (!fresh) continue;
    replaceParts(fresh);
    showTicks();
    await window.updateCharts?.(fresh);
    [seconds, effort] = [Number(fresh.body.dataset.refresh), performance.now() - began];
  }
}

showTicks();
keepUpToDate();
