// One user interface over two stores. A store's methods resolve to the state: {classes, items, label_count, ...}.
// An item's label is a class name, "" if it was skipped, or null if it has no answer.
const MAX_CHOICES = 9, MAX_REFERENCES = 4, POLL_INTERVAL_MS = 500;
const getElement = id => document.getElementById(id);
const formatPercent = value => `${Math.round(100 * value)}%`;

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createServerStore() {
  async function sendRequest(path, body) {
    const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    const response = await fetch(path + location.search, options).catch(() => {
      throw new Error("The server does not respond. Every earlier label is on disk: run keras-disent label again to continue.");
    });
    if (response.ok) return response.json();
    const details = await response.json().catch(() => ({}));
    throw new Error(details.error ?? `The server refused the request (${response.status}). Open the URL that it printed.`);
  }
  return {
    loadState: () => sendRequest("state"),
    saveAnswer: (item, label) => sendRequest("answer", { row: item.row, label, expected: item.label }),
    finish: () => sendRequest("finish", {}),
    getImageUrl: (item, isThumbnail) => `images/${item.row}${location.search}${isThumbnail ? "&thumbnail" : ""}`,
    getLastAnswered: () => state.items.findLast(item => item.label !== null),
  };
}

function createOfflineStore(task) {
  const storageKey = `keras-disent answers ${task.id}`;
  let answers = new Map(), canStore = true;  // row -> label, in the order of answering

  function accessStorage(operation) {
    try {
      if (canStore) operation();
    } catch {
      canStore = false;
      getElement("storage-note").textContent = "This browser stores nothing: download the CSV before you leave.";
    }
  }
  function loadState() {
    accessStorage(() => { answers = new Map(JSON.parse(localStorage.getItem(storageKey))); });
    const labels = [...answers.values()].filter(Boolean);
    return {
      classes: [...new Set([...task.classes, ...labels])],
      items: task.items.map((item, row) => ({ ...item, row, label: answers.get(row) ?? null })),
      label_count: labels.length,
    };
  }
  function saveAnswer(item, label) {
    loadState();  // another tab may have added answers
    answers.delete(item.row);
    if (label !== null) answers.set(item.row, label);
    accessStorage(() => localStorage.setItem(storageKey, JSON.stringify([...answers])));
    return loadState();
  }
  // As in the Python writer, a spreadsheet must not evaluate a name as a formula.
  function formatCell(text) {
    const isFormula = /^(\s*[=+\-@＝＋－＠]|[\t\r])/.test(text) && !/^[+-]?\d+(\.\d+)?([eE][+-]\d\d)?$/.test(text);
    return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
  }
  function downloadTable() {
    const latest = loadState();
    const rows = latest.items.map(item => [item.path, item.label ?? "", item.predictions[0][0]].map(formatCell).join());
    const file = new Blob(["\ufeff", ["path,label,guess", ...rows, ""].join("\r\n")], { type: "text/csv" });
    createElement("a", { href: URL.createObjectURL(file), download: task.file }).click();
    return latest;
  }
  return {
    loadState,
    saveAnswer,
    finish: downloadTable,
    getImageUrl: item => item.picture,
    getLastAnswered: () => state.items[[...answers.keys()].at(-1)],
  };
}

const store = offlineTask ? createOfflineStore(offlineTask) : createServerStore();
const undoStack = [];
let state, currentItem, choices = [], highlightedIndex = 0, isBusy = false;

/** Run one store operation at a time, then show `row`, or the first unanswered image if `row` is undefined. */
async function updateState(operation, row) {
  if (isBusy) return;
  isBusy = document.body.ariaBusy = true;
  let message = "";
  try {
    state = await operation();
  } catch (error) {  // stay on the same image, and show what another tab may have changed
    message = error.message;
    row = currentItem?.row;
    state = await Promise.resolve(store.loadState()).catch(() => state);
  }
  Object.assign(getElement("error"), { textContent: message, hidden: !message });
  if (state) showItem(row);
  isBusy = document.body.ariaBusy = false;
  if (state?.training && !state.outcome && !message) setTimeout(() => updateState(store.loadState), POLL_INTERVAL_MS);
}

function submitAnswer(label) {
  // A key press counts only for an image that is on the screen.
  if (!getElement("picture").complete) return;
  updateState(async () => {
    const nextState = await store.saveAnswer(currentItem, label);
    undoStack.push({ item: { ...currentItem, label }, previousLabel: currentItem.label });
    return nextState;
  });
}

/** Revert this tab's last answer, or after a reload remove the most recent one. */
function undoAnswer() {
  if (isBusy) return;
  const { item, previousLabel } = undoStack.pop() ?? { item: store.getLastAnswered(), previousLabel: null };
  if (item) updateState(() => store.saveAnswer(item, previousLabel), item.row);
}

function showItem(row) {
  const unanswered = state.items.find(item => item.label === null);
  currentItem = state.items.find(item => item.row === row) ?? unanswered ?? state.items.at(-1);
  getElement("count").textContent = offlineTask
    ? `${state.label_count} of ${state.items.length} labelled`
    : `${state.label_count} labelled · ${unanswered ? `next refit in ${state.labels_until_refit}` : "no image is left"}`;
  getElement("finish").disabled = Boolean(state.training);
  getElement("workspace").hidden = Boolean(state.training) || !currentItem;
  getElement("outcome").hidden = !state.training;
  getElement("outcome-title").textContent = state.outcome ? "Finished" : "Training…";
  getElement("outcome-text").textContent = state.outcome ?? `Your labels are in ${state.file}. The terminal shows the progress.`;
  if (getElement("workspace").hidden) return;

  getElement("picture").src = store.getImageUrl(currentItem);
  getElement("viewport").classList.remove("zoomed");
  getElement("caption").textContent = currentItem.path.split("/").at(-1);
  getElement("caption").title = currentItem.path;
  getElement("undo").disabled = !store.getLastAnswered();
  getElement("search").value = "";
  getElement("search").blur();
  showChoices();
  showStrip();
  if (!offlineTask) showEstimate();
}

/** The classes to offer, as {name, key, probability, isNew}: the search results, or else the top predictions. */
function listChoices() {
  const probabilities = new Map(currentItem.predictions);
  const query = getElement("search").value.trim(), lowerQuery = query.toLowerCase();
  const ranked = [...new Set([...probabilities.keys(), ...state.classes])];
  const toChoice = (name, key) => ({ name, key, probability: probabilities.get(name) });
  if (query) {
    const getRank = name => name == query ? 0 : name.toLowerCase() == lowerQuery ? 1 : 2;
    const matches = ranked.filter(name => name.toLowerCase().includes(lowerQuery)).sort((a, b) => getRank(a) - getRank(b));
    const isNew = !matches.some(name => getRank(name) < 2);
    return [...matches.slice(0, MAX_CHOICES).map(name => toChoice(name, "")), ...isNew ? [{ name: query, key: "", isNew }] : []];
  }
  // Where the classes are digits, the key 3 must mean the class 3.
  if (ranked.filter(name => /^\d$/.test(name)).length > ranked.length / 2) {
    return ranked.map(name => toChoice(name, /^\d$/.test(name) ? name : ""));
  }
  return ranked.slice(0, MAX_CHOICES).map((name, index) => toChoice(name, String(index + 1)));
}

function showChoices() {
  choices = listChoices();
  getElement("classes").replaceChildren(...choices.map((choice, index) => {
    const highlight = () => highlightChoice(index);
    const detail = choice.isNew ? "new class" : choice.probability === undefined ? "" : formatPercent(choice.probability);
    const button = createElement(
      "button",
      { onclick: () => submitAnswer(choice.name), onpointermove: highlight, onfocus: highlight, ariaPressed: choice.name == currentItem.label },
      createElement("kbd", {}, choice.key), createElement("bdi", {}, choice.name), createElement("small", {}, detail));
    button.style.setProperty("--probability", formatPercent(choice.probability ?? 0));
    return button;
  }));
  highlightedIndex = -1;
  highlightChoice(0);
}

function highlightChoice(index) {
  if (index == highlightedIndex) return;
  highlightedIndex = (index + choices.length) % choices.length;
  [...getElement("classes").children].forEach((button, i) => button.classList.toggle("highlighted", i == highlightedIndex));
  const { name } = choices[highlightedIndex];
  const sourceUrls = (new Map(state.references).get(name) ?? []).map(row => `references/${row}${location.search}`);
  const targetUrls = state.items.filter(item => item.label == name && item != currentItem).map(item => store.getImageUrl(item, true));
  const urls = [...targetUrls.slice(-Math.max(2, MAX_REFERENCES - sourceUrls.length)), ...sourceUrls].slice(0, MAX_REFERENCES);
  getElement("reference-class").textContent = name;
  getElement("references").replaceChildren(...urls.map(src => createElement("img", { src, alt: `An example of ${name}` })));
}

function showStrip() {
  getElement("strip").replaceChildren(...state.items.map(item => createElement(
    "button", { onclick: () => isBusy || showItem(item.row), ariaPressed: item == currentItem, title: item.label ?? "" },
    createElement("img", { src: store.getImageUrl(item, true), alt: item.path }),
    createElement("bdi", {}, item.label === null ? "?" : item.label || "skipped"))));
}

function showEstimate() {
  const last = state.curve.at(-1);
  getElement("estimate").textContent = last
    ? `${formatPercent(last.value)} (${formatPercent(last.level)} interval: ${formatPercent(last.low)} to ${formatPercent(last.high)}), from ${last.random_count} random draws`
    : "It appears after a refit, from the images that were drawn at random.";
  const change = state.changed_fraction === null ? "" : `The last refit changed ${(100 * state.changed_fraction).toFixed(1)}% of the predictions. `;
  getElement("progress").textContent = `${change}Every label is saved in ${state.file}.`;
  getElement("plateau").hidden = !state.plateaued;
  drawCurve(state.curve);
}

function drawCurve(points) {
  const svg = getElement("curve");
  function addShape(tag, attributes, text = "") {
    const shape = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    shape.textContent = text;
  }
  const maxCount = 40 * Math.ceil((points.at(-1)?.label_count ?? 1) / 40);
  const toX = count => 34 + 234 * count / maxCount, toY = accuracy => 138 - 128 * accuracy;
  const listCoordinates = key => points.map(point => `${toX(point.label_count)},${toY(point[key])}`);
  svg.replaceChildren();
  for (const fraction of [0, 0.25, 0.5, 0.75, 1]) {
    addShape("line", { x1: toX(0), x2: toX(maxCount), y1: toY(fraction), y2: toY(fraction) });
    addShape("text", { x: 30, y: toY(fraction) + 3, "text-anchor": "end" }, formatPercent(fraction));
    addShape("text", { x: toX(fraction * maxCount), y: 152, "text-anchor": "middle" }, fraction * maxCount);
  }
  addShape("text", { x: toX(maxCount / 2), y: 166, "text-anchor": "middle" }, "labels");
  addShape("polygon", { points: [...listCoordinates("high"), ...listCoordinates("low").reverse()].join(" ") });
  addShape("polyline", { points: listCoordinates("value").join(" ") });
  for (const point of points) addShape("circle", { cx: toX(point.label_count), cy: toY(point.value), r: 2.5 });
}

/** Zoom in on the point at the fractions (x, y) of the viewport, or zoom out. */
function toggleZoom(x = 0.5, y = 0.5) {
  const viewport = getElement("viewport");
  viewport.classList.toggle("zoomed");
  viewport.scrollTo(x * (viewport.scrollWidth - viewport.clientWidth), y * (viewport.scrollHeight - viewport.clientHeight));
}

function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !currentItem || state.training) return;
  const search = getElement("search");
  const actions = new Map([
    ["ArrowDown", () => highlightChoice(highlightedIndex + 1)],
    ["ArrowUp", () => highlightChoice(highlightedIndex - 1)],
    ["Escape", () => showItem(currentItem.row)],
  ]);
  if (!event.target.matches("button:focus-visible")) actions.set("Enter", () => submitAnswer(choices[highlightedIndex].name));
  if (event.target != search) {
    actions.set("/", () => search.focus()).set("s", () => submitAnswer("")).set("u", undoAnswer).set("z", toggleZoom);
    for (const choice of choices) actions.set(choice.key, () => submitAnswer(choice.name));
  }
  const action = actions.get(event.key.length == 1 ? event.key.toLowerCase() : event.key);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) action();
}

for (const [id, action] of Object.entries({
  skip: () => submitAnswer(""), undo: undoAnswer, zoom: toggleZoom, finish: () => updateState(store.finish, currentItem?.row),
})) {
  getElement(id).onclick = event => {
    if (event.detail) event.currentTarget.blur();  // after a mouse click, Enter must not press the button again
    action();
  };
}
getElement("viewport").onclick = event => {
  const box = event.currentTarget.getBoundingClientRect();
  toggleZoom((event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height);
};
getElement("search").oninput = showChoices;
document.onkeydown = handleKey;
updateState(store.loadState);
