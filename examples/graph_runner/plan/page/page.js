// The page's state and controls. Text from a plan reaches the document only through textContent.

const LIST_STEP = 100;
const byId = (id) => document.getElementById(id);
const plans = JSON.parse(byId("plans").textContent).map((data) => new Plan(data));
const map = new BufferMap(byId("map"));
const live = new LiveChart(byId("live"));

let plan;
let view;
let moment;  // Whose holders are listed.
let found = null;  // The buffers that match the search, if there is one.
let chosen;  // The buffer that was picked from the list.
let listed = [];
let drawPending = false;

function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.textContent = text;
  made.append(...children);
  return made;
}

function fillRows(list, rows) {
  const row = ([name, value]) => element("div", "", element("dt", name), element("dd", value));
  list.replaceChildren(...rows.map(row));
}

function markerX() {
  return (plan.xs[moment] + (plan.xs[moment + 1] ?? plan.xs[moment])) / 2;
}

function draw() {
  drawPending = false;
  map.draw(plan, view, found, markerX());
  live.draw(plan, view, markerX(), moment === plan.peak ? "peak" : "listed");
  outline(chosen);
}

function requestDraw() {
  if (!drawPending) requestAnimationFrame(draw);
  drawPending = true;
}

function outline(buffer) {
  const box = buffer && map.box(buffer);
  byId("outline").hidden = !box;
  if (!box) return;
  Object.assign(byId("outline").style, {
    left: `${MARGIN.left + box.x}px`,
    top: `${MARGIN.top + box.y}px`,
    width: `${Math.max(box.width, 1)}px`,
    height: `${Math.max(box.height, 1)}px`,
  });
}

// Keeps a range inside the plan, and wide enough for its ends to differ as Numbers.
function fitted(low, high, limit) {
  const span = Math.min(Math.max(high - low, 1, limit * 2 ** -40), limit);
  const start = Math.min(Math.max((low + high - span) / 2, 0), limit - span);
  return [start, start + span];
}

function show(wanted) {
  const [left, right] = fitted(wanted.left, wanted.right, plan.whole.right);
  const [bottom, top] = fitted(wanted.bottom, wanted.top, plan.whole.top);
  view = { left, right, bottom, top };
  requestDraw();
}

// Multiplies the view's width and height, around a point given in fractions of it.
function zoom(wider, taller, { across, up } = { across: 0.5, up: 0.5 }, from = view) {
  const width = (from.right - from.left) * (wider - 1);
  const height = (from.top - from.bottom) * (taller - 1);
  show({
    left: from.left - width * across,
    right: from.right + width * (1 - across),
    bottom: from.bottom - height * up,
    top: from.top + height * (1 - up),
  });
}

function pan(across, up) {
  const x = across * (view.right - view.left);
  const y = up * (view.top - view.bottom);
  show({ left: view.left + x, right: view.right + x, bottom: view.bottom + y, top: view.top + y });
}

function showTip(event, title, rows) {
  const tip = byId("tip");
  tip.firstChild.textContent = shortened(title);
  fillRows(tip.lastChild, rows);
  tip.hidden = false;
  const beside = (at, size, room) => Math.max(at + 14 + size > room ? at - 14 - size : at + 14, 0);
  tip.style.left = `${beside(event.clientX, tip.offsetWidth, innerWidth)}px`;
  tip.style.top = `${beside(event.clientY, tip.offsetHeight, innerHeight)}px`;
}

function hideTip() {
  byId("tip").hidden = true;
  outline(chosen);
}

function describeBuffer(event, buffer) {
  if (!buffer) return hideTip();
  const [lower, upper] = [plan.times[buffer.first], plan.times[buffer.end]];
  const last = upper > lower && plan.labels[Number(upper) - 1];
  outline(buffer);
  showTip(event, buffer.name, [
    ["size", exactly(buffer.size)],
    ["offset", exactly(buffer.offset)],
    ["from", plan.describeTime(lower)],
    ["until", grouped(upper) + (last ? ` (after ${shortened(last)})` : "")],
    ...(buffer.note ? [["note", shortened(buffer.note)]] : []),
  ]);
}

function describeMoment(event) {
  const x = live.xAt(event);
  if (x === undefined) return hideTip();
  const bytes = plan.live[plan.momentAt(x)];
  showTip(event, `Time ${plan.describeTime(plan.times[0] + BigInt(Math.floor(x)))}`, [
    ["live", `${exactly(bytes)}, ${percent(bytes, plan.arena)} of the arena`],
    ["free", exactly(plan.arena - bytes)],
  ]);
}

function choose(buffer) {
  chosen = buffer;
  zoom(5, 8, undefined, buffer);
}

function extendList() {
  const list = byId("list");
  for (const buffer of listed.slice(list.children.length, list.children.length + LIST_STEP)) {
    const name = element("bdi", shortened(buffer.name));
    const button = element("button", "", name, element("span", roughly(buffer.size)));
    button.style.setProperty("--share", percent(buffer.size, plan.arena));
    button.onclick = () => choose(buffer);
    button.onpointermove = (event) => describeBuffer(event, buffer);
    button.onpointerleave = hideTip;
    list.append(element("li", "", button));
  }
  byId("more").hidden = list.children.length === listed.length;
}

// Lists the matches of the search, or else the holders at `moment`.
function updateList() {
  const text = byId("search").value.trim();
  found = text ? plan.search(text) : null;
  listed = found ?? plan.holders(moment);
  chosen = undefined;
  const total = listed.reduce((sum, buffer) => sum + buffer.size, 0n);
  const count = `${grouped(listed.length)} ${listed.length === 1 ? "buffer" : "buffers"}`;
  const when = found ? "" : ` at time ${plan.describeTime(plan.times[moment])}`;
  const holders = moment === plan.peak ? "Holders at the peak" : "Holders";
  byId("list-title").textContent = found ? "Matches" : holders;
  byId("list-note").textContent = `${count}, ${exactly(total)}${when}`;
  byId("list").replaceChildren();
  extendList();
  requestDraw();
}

function listHolders(at) {
  moment = at;
  byId("search").value = "";
  updateList();
}

function openPlan(index) {
  plan = plans[index];
  document.title = byId("title").textContent = `Memory plan: ${plan.title}`;
  fillRows(byId("summary"), plan.summary);
  show(plan.whole);
  listHolders(plan.peak);
  draw();
}

function addGestures(chart, movesOffsets, hover, click) {
  const target = chart.element;
  let drag = null;
  target.onpointerdown = (event) => {
    if (event.button !== 0) return;
    drag = { x: event.clientX, y: event.clientY, moved: false };
    target.setPointerCapture(event.pointerId);
  };
  target.onpointermove = (event) => {
    if (!drag) return hover(event);
    const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
    if (!drag.moved && Math.hypot(dx, dy) < 4) return;
    drag = { x: event.clientX, y: event.clientY, moved: true };
    hideTip();
    pan(-dx / chart.width, movesOffsets ? dy / chart.height : 0);
  };
  target.onpointerup = (event) => {
    if (drag && !drag.moved) click(event);
    drag = null;
  };
  target.onpointercancel = target.onpointerleave = () => {
    drag = null;
    hideTip();
  };
  const onWheel = (event) => {
    event.preventDefault();
    const pixels = (event.deltaY || event.deltaX) * (event.deltaMode === 0 ? 1 : 30);
    const factor = 2 ** (pixels / 300);
    hideTip();
    zoom(event.altKey ? 1 : factor, movesOffsets && !event.shiftKey ? factor : 1,
         chart.fractions(event));
  };
  target.addEventListener("wheel", onWheel, { passive: false });
}

const hoverMap = (event) => describeBuffer(event, map.bufferAt(event));
addGestures(map, true, hoverMap, hoverMap);
addGestures(live, false, describeMoment, (event) => {
  if (live.xAt(event) !== undefined) listHolders(plan.momentAt(live.xAt(event)));
});

const KEYS = {
  "+": () => zoom(0.5, 0.5),
  "=": () => zoom(0.5, 0.5),
  "-": () => zoom(2, 2),
  0: () => show(plan.whole),
  ArrowLeft: () => pan(-0.2, 0),
  ArrowRight: () => pan(0.2, 0),
  ArrowDown: () => pan(0, -0.2),
  ArrowUp: () => pan(0, 0.2),
};
byId("map").onkeydown = (event) => {
  if (!KEYS[event.key] || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  KEYS[event.key]();
};
byId("zoom-in").onclick = KEYS["+"];
byId("zoom-out").onclick = KEYS["-"];
byId("whole").onclick = KEYS[0];
byId("to-peak").onclick = () => {
  listHolders(plan.peak);
  const half = Math.max(plan.whole.right / 40, 4 * (markerX() - plan.xs[moment]), 5);
  show({ ...plan.whole, left: markerX() - half, right: markerX() + half });
};
byId("search").oninput = updateList;
byId("search").onkeydown = (event) => {
  if (event.key !== "Enter" || !found?.length) return;
  choose(found[(found.indexOf(chosen) + 1) % found.length]);
};
byId("more").onclick = extendList;
byId("arenas").append(...plans.map(({ title }) => element("option", title)));
byId("arenas").hidden = plans.length < 2;
byId("arenas").onchange = (event) => openPlan(event.target.selectedIndex);

openPlan(0);
new ResizeObserver(requestDraw).observe(byId("map"));
matchMedia("(prefers-color-scheme: dark)").onchange = requestDraw;
