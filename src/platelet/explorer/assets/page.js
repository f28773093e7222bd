// The page sends its settings, and shows the HTML that comes back. It works out no result of its own.

const all = (root, selector) => [...root.querySelectorAll(selector)];
const status = document.querySelector("#status span");
const bar = document.querySelector("#status progress");
const PATIENCE = 200; // milliseconds before an answer is seen to be late

const tabs = all(document, "[role=tabpanel]").map((panel, place) => ({
  place,
  panel,
  button: document.getElementById(`tab-${place}`),
  answer: panel.querySelector(".answer"),
  settings: {}, // the controls that are not where they started
  parts: [],
  nodes: {},
  asked: 0, // the numbers of the newest request, and of the answer that is shown
  shown: 0,
  changed: null, // the keys of the control that moved last, and of the one that made the settings invalid
  blamed: null,
}));
let count = 0;
let lateness = null;
const packed = document.getElementById("answers");
const send = await (packed ? lookUp(packed.textContent) : connect());

// Where answers come from

function connect() {
  const socket = new WebSocket(`ws://${location.host}${location.pathname}socket`);
  socket.onmessage = event => receive(JSON.parse(event.data));
  const stopped = () => {
    idle();
    for (const tab of tabs) complain(tab, {error: "The explorer has stopped. Start it again, and open its new address."}, true);
  };
  socket.onclose = stopped;
  return new Promise(resolve => {
    socket.onopen = socket.onerror = () =>
      resolve(request => (socket.readyState === WebSocket.OPEN ? socket.send(JSON.stringify(request)) : stopped()));
  });
}

async function lookUp(text) {
  const bytes = Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
  const held = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const keyOf = settings => JSON.stringify(Object.entries(settings).sort());
  const answers = held.tabs.map(tab => new Map(tab.answers.map(([settings, answer]) => [keyOf(settings), answer])));
  held.tabs.forEach(({sidebar}, tab) => receive({tab, sidebar}));
  return ({number, tab, settings}) => {
    const found = answers[tab].get(keyOf(settings));
    const missing = {error: "This page does not hold the answer for these settings. Change fewer of them at once."};
    receive({number, tab, ...(found ?? missing), parts: found?.parts?.map(place => held.parts[place])});
  };
}

function ask(tab) {
  tab.asked = ++count;
  tab.answer.setAttribute("aria-busy", "true");
  lateness ??= setTimeout(() => showProgress(tab, {label: "Working"}), PATIENCE);
  send({number: tab.asked, tab: tab.place, settings: tab.settings});
}

function change(tab, settings) {
  for (const [key, value] of Object.entries(settings)) {
    if (value === "") delete tab.settings[key];
    else tab.settings[key] = value;
    tab.changed = key;
  }
  showSettings(tab);
  ask(tab);
}

function receive(message) {
  const tab = tabs[message.tab];
  if ("sidebar" in message) {
    tab.panel.querySelector("aside").innerHTML = message.sidebar;
    showSettings(tab);
  } else if (message.progress) {
    if (message.number === count) showProgress(tab, message.progress);
  } else if (message.number > tab.shown) {
    tab.shown = message.number;
    if (tab.shown === count) idle();
    if (!message.error) showAnswer(tab, message);
    complain(tab, message);
    tab.answer.setAttribute("aria-busy", String(tab.shown !== tab.asked));
  }
}

// Showing them

function showProgress(tab, {label, done, total}) {
  bar.hidden = false;
  if (total) Object.assign(bar, {max: total, value: done});
  else bar.removeAttribute("value");
  status.textContent = `${label}…`;
  tab.answer.classList.add("old");
}

function idle() {
  clearTimeout(lateness);
  lateness = null;
  bar.hidden = true;
  status.textContent = "";
}

function showAnswer(tab, {parts, nodes = {}, edges = []}) {
  const focused = document.activeElement?.dataset?.node;
  while (tab.answer.children.length > parts.length) tab.answer.lastChild.remove();
  parts.forEach((html, place) => {
    const holder = tab.answer.children[place] ?? tab.answer.appendChild(document.createElement("div"));
    if (html !== tab.parts[place]) holder.innerHTML = html;
  });
  Object.assign(tab, {parts, nodes});
  for (const svg of all(tab.answer, ".picture svg")) {
    svg.setAttribute("role", "group");
    const {width, height} = svg.viewBox.baseVal; // it shrinks only while it can be read, and then scrolls
    svg.parentNode.classList.toggle("wide", width > 520);
    Object.assign(svg.style, {maxWidth: `${width / 7}rem`, minWidth: `${width / 17}rem`, minHeight: `${height / 17}rem`});
  }
  for (const node of all(tab.answer, ".node").filter(node => Object.hasOwn(nodes, node.dataset.node))) {
    const {classes, label} = nodes[node.dataset.node];
    const attributes = {class: ["node", ...classes].join(" "), role: "button", tabindex: 0, "aria-label": label};
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    if (node.dataset.node === focused) node.focus();
  }
  for (const edge of all(tab.answer, ".edge")) {
    edge.classList.toggle("open", edges.some(([tail, head]) => tail === edge.dataset.tail && head === edge.dataset.head));
  }
  showSettings(tab);
}

// The message stays beside the control that broke the settings, until they are mended.
function complain(tab, {error, key}, isGeneral = false) {
  tab.blamed = error && !isGeneral ? (key ?? tab.blamed ?? tab.changed) : null;
  for (const note of all(tab.panel, ".error")) note.textContent = "";
  for (const input of all(tab.panel, "[aria-invalid]")) input.removeAttribute("aria-invalid");
  tab.answer.classList.toggle("old", Boolean(error));
  if (!error) return;
  const control = all(tab.panel, "[data-key]").find(each => each.dataset.key === tab.blamed);
  (control?.querySelector(".error") ?? tab.panel.querySelector(".general")).textContent = error;
  if (control?.matches(".control")) control.querySelector("input")?.setAttribute("aria-invalid", "true");
}

function showSettings(tab) {
  for (const control of all(tab.panel, ".control")) {
    const {key, first} = control.dataset;
    const value = Object.hasOwn(tab.settings, key) ? tab.settings[key] : first;
    const [box, range] = all(control, "select, input");
    if (box.dataset.shows !== value) box.dataset.shows = box.value = value; // what is being typed is left alone
    if (range) {
      const distances = range.dataset.stops.split(" ").map(stop => Math.abs(stop - value));
      if (!distances.some(Number.isNaN)) range.value = distances.indexOf(Math.min(...distances));
      range.setAttribute("aria-valuetext", value);
    }
  }
}

// What the reader does

function setControl(tab, input) {
  const {key, first} = input.closest(".control").dataset;
  const value = input.type === "range" ? input.dataset.stops.split(" ")[input.value] : input.value.trim();
  if (!value) delete input.dataset.shows;
  if (key === "drawing") tab.settings = {}; // the other drawing has other nodes
  change(tab, {[key]: value === first ? "" : value});
}

function editRows(tab, edit) {
  const edits = JSON.parse(tab.settings.edits ?? "[]");
  if (tab.blamed === "edits" || !edit) edits.pop(); // an edit that was refused makes way for the next
  if (edit) edits.push(edit);
  change(tab, {edits: edits.length ? JSON.stringify(edits) : ""});
}

function rowAt(area, event) {
  const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(area.getScreenCTM().inverse());
  const shares = [point.x / area.width.baseVal.value, 1 - point.y / area.height.baseVal.value];
  const cells = JSON.parse(area.dataset.axes).map(([name, low, high], axis) => [name, low + shares[axis] * (high - low)]);
  return Object.fromEntries(cells.filter(([name]) => name));
}

const numberIn = input => (input.value.trim() ? Number(input.value) : null);
const actions = {
  add: (tab, form) =>
    editRows(tab, {add: Object.fromEntries(all(form, "[data-name]").map(field => [field.dataset.name, numberIn(field)]))}),
  remove: (tab, form) => editRows(tab, {remove: numberIn(form.querySelector("input"))}),
  undo: tab => editRows(tab, null),
  reset: tab => change(tab, Object.fromEntries(Object.keys(tab.settings).map(key => [key, ""]))),
};

function activate(tab, event) {
  const {target} = event;
  const node = target.closest(".node[role=button]");
  if (node) change(tab, tab.nodes[node.dataset.node].sets);
  else if (target.dataset.action) actions[target.dataset.action](tab, target.closest("[data-form]"));
  else if (target.dataset.row) editRows(tab, {remove: Number(target.dataset.row)});
  else if (target.dataset.axes) editRows(tab, {click: rowAt(target, event)});
}

function select(chosen) {
  for (const tab of tabs) {
    tab.panel.hidden = tab !== chosen;
    tab.button.setAttribute("aria-selected", String(tab === chosen));
    tab.button.tabIndex = tab === chosen ? 0 : -1;
  }
  if (!chosen.shown || chosen.shown !== chosen.asked) ask(chosen);
}

for (const tab of tabs) {
  tab.button.onclick = () => select(tab);
  tab.button.onkeydown = ({key}) => {
    const step = {ArrowRight: 1, ArrowLeft: tabs.length - 1}[key];
    if (!step) return;
    const next = tabs[(tab.place + step) % tabs.length];
    select(next);
    next.button.focus();
  };
  tab.panel.oninput = ({target}) => target.type === "range" && setControl(tab, target);
  tab.panel.onchange = ({target}) => target.type !== "range" && target.closest(".control") && setControl(tab, target);
  tab.panel.onclick = event => activate(tab, event);
  tab.panel.onkeydown = event => {
    const form = event.target.closest("[data-form]");
    if (event.target.matches(".node") && ["Enter", " "].includes(event.key)) {
      event.preventDefault();
      activate(tab, event);
    } else if (form && event.key === "Enter" && event.target.matches("input")) {
      actions[form.dataset.form](tab, form);
    }
  };
}
document.getElementById("large").onclick = ({target}) =>
  target.setAttribute("aria-pressed", String(document.documentElement.classList.toggle("large")));
select(tabs[0]);
