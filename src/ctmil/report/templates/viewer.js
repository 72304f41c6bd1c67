// The viewer shows one scan of a list. A subclass says where the scans and their pixels come from:
// `load(number)` gives a record of report/viewer.py, and `pixels(index)` a slice of the open one.

const part = (id) => document.getElementById(id);
const WHEEL_STEP = 40;
const EIGHT_BIT = [127.5, 255];

// Names are the user's text, and enter the page as textContent only.
function make(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

const word = (value) => (value === null ? "unknown" : value ? "positive" : "negative");
const figure = (value) => (value >= 0.01 || !value ? value.toFixed(2) : value.toPrecision(1));
const isWrong = ({ label, predicted }) =>
  label !== null && predicted !== null && Boolean(label) !== predicted;
const bytesOf = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

function outcome(row) {
  if (row.probability === null) return "not scored";
  const truth = row.label === null ? "predicted" : isWrong(row) ? "false" : "true";
  return `${truth} ${word(row.predicted)} · ${row.probability.toFixed(2)}`;
}

async function unpacked(packed) {
  if (typeof packed !== "string") return packed;
  const stream = new Blob([bytesOf(packed)]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

class Viewer {
  constructor(palette) {
    this.root = part("viewer");
    this.stage = new Stage(part("image"), palette, this);
    Object.assign(this, { order: [], openings: 0, drawings: 0, wheeled: 0 });
    paint(part("palette"), palette.length, this.stage.colours);
    this.root.addEventListener("keydown", (event) => this.onKey(event));
    part("display").addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    part("display").addEventListener("pointerup", () => this.root.focus({ preventScroll: true }));
    for (const type of ["pointerdown", "pointermove"]) {
      part("strip").addEventListener(type, (event) => this.onStrip(event));
    }
    part("target").addEventListener("change", ({ target }) => this.showLayer(target.selectedIndex));
    part("relative").addEventListener("change", () => (this.scaleChosen = true));
    part("shows").addEventListener("change", () => this.refresh());
    part("tools").addEventListener("change", ({ target }) => this.chooseTool(target.value));
    part("zoom-in").addEventListener("click", () => this.stage.zoomBy(1.5));
    part("zoom-out").addEventListener("click", () => this.stage.zoomBy(1 / 1.5));
    part("reset").addEventListener("click", () => this.reset());
    // After Back, a browser may restore the controls without any event.
    addEventListener("pageshow", () => setTimeout(() => this.refresh()));
    new ResizeObserver(() => this.scan && this.drawStrip()).observe(part("strip"));
  }

  get layer() {
    return this.scan.layers[this.layerIndex];
  }

  get mapKind() {
    return part("show-attention").checked && this.layer.maps.attention ? "attention" : "evidence";
  }

  // A model that scores whole slices has flat maps, which would only hide the image.
  get map() {
    return this.layer.peaks && this.layer.maps[this.mapKind];
  }

  listButton(number, row, severalTargets) {
    const button = make("button", "", isWrong(row) ? "wrong" : "");
    button.append(make("span", row.name), make("span", outcome(row)));
    if (severalTargets) button.append(make("span", row.target));
    Object.assign(button.dataset, { number });
    button.title = row.name;
    button.setAttribute("aria-pressed", number === this.number);
    button.addEventListener("click", () => this.open(number));
    return button;
  }

  markList() {
    const list = part("case-list");
    for (const button of list.querySelectorAll("[data-number]")) {
      const current = Number(button.dataset.number) === this.number;
      button.setAttribute("aria-pressed", current);
      if (!current) continue;
      if (list.contains(document.activeElement)) button.focus({ preventScroll: true });
      // scrollIntoView would move the page too.
      const [own, all] = [button.getBoundingClientRect(), list.getBoundingClientRect()];
      const shift = (start, end) => Math.min(own[start] - all[start], Math.max(own[end] - all[end], 0));
      list.scrollBy(shift("left", "right"), shift("top", "bottom"));
    }
  }

  // `wanted` may name the `target`, and the `slice` by its number in slices.csv.
  async open(number, wanted = {}) {
    const opening = ++this.openings;
    Object.assign(this, { number, scan: null });
    this.markList();
    this.blank("Opening…");
    try {
      const scan = await this.load(number);
      for (const { maps } of scan.layers) {
        for (const map of Object.values(maps)) map.levels = await unpacked(map.levels);
      }
      for (const outline of scan.outlines) outline.bits = await unpacked(outline.bits);
      if (opening === this.openings) this.showScan(scan, wanted);
    } catch (error) {
      if (opening === this.openings) this.blank(error.message);
    }
  }

  blank(message) {
    this.drawings++;
    this.stage.open(null);
    part("image").setAttribute("aria-busy", true);
    part("message").textContent = message;
    this.root.classList.add("empty");
  }

  showScan(scan, { target, slice }) {
    Object.assign(this, { scan, window: scan.window ?? EIGHT_BIT });
    this.root.classList.remove("empty");
    this.stage.open(scan);
    part("case-name").textContent = scan.name;
    for (const side of this.root.querySelectorAll(".side")) side.hidden = !scan.sided;
    part("target").replaceChildren(...scan.layers.map((layer) => make("option", layer.target)));
    part("target-choice").hidden = scan.layers.length < 2;
    part("outline-choice").hidden = !scan.outlines.length;
    const index = slice ? scan.numbers.indexOf(Number(slice)) : -1;
    this.showLayer(Math.max(scan.layers.findIndex((layer) => layer.target === target), 0), index);
  }

  showLayer(at, index = -1) {
    this.layerIndex = part("target").selectedIndex = at;
    const missed = isWrong(this.layer) && !this.layer.predicted;
    if (!this.scaleChosen) part("relative").checked = missed;
    part("attention-choice").hidden = !this.layer.maps.attention;
    part("findings").replaceChildren(...this.layer.findings.map((one, n) => this.findingButton(one, n)));
    this.index = index >= 0 ? index : this.openingSlice(missed);
    this.refresh();
  }

  // A missed case opens amid the slices that were labelled, and any other at the top slice.
  openingSlice(missed) {
    const outlined = new Set(this.outlines().map((outline) => outline.index));
    const labelled = this.scan.shown.filter((at) => this.sliceLabel(at) === 1 || outlined.has(at));
    if ((missed || !this.layer.scores) && labelled.length) return labelled[labelled.length >> 1];
    return this.topSlice() ?? this.scan.shown[this.scan.shown.length >> 1];
  }

  topSlice() {
    const { scores } = this.layer;
    return scores && this.scan.shown.reduce((top, at) => (scores[at] > scores[top] ? at : top));
  }

  sliceLabel(index) {
    return this.layer.labels?.[index] ?? null;
  }

  outlines() {
    return this.scan.outlines.filter(({ output }) => !output || output === this.layer.target);
  }

  findingButton(finding, at) {
    const ends = [finding.first, finding.last].map((index) => this.scan.images[index]);
    const [low, high] = ends.sort((a, b) => a - b);
    const sizes = [finding.width_mm, finding.height_mm, finding.length_mm];
    const about = [
      low === high ? `image ${low}` : `images ${low}–${high}`,
      finding.side,
      sizes.every(Boolean) && `${sizes.map(Math.round).join("×")} mm`,
    ];
    const button = make("button");
    button.append(make("b", `${at + 1}`), make("span", about.filter(Boolean).join(", ")));
    button.append(make("span", figure(finding.score)));
    button.addEventListener("click", () => this.showSlice(finding.peak_index));
    return button;
  }

  showSlice(index) {
    if (!this.scan || index === null) return;
    const gap = (at) => Math.abs(at - index);
    this.index = this.scan.shown.reduce((best, at) => (gap(at) < gap(best) ? at : best));
    this.refresh();
  }

  step(steps) {
    if (!this.scan) return;
    const { shown } = this.scan;
    this.showSlice(shown[clamp(shown.indexOf(this.index) + steps, 0, shown.length - 1)]);
  }

  stepCase(step) {
    const at = clamp(this.order.indexOf(this.number) + step, 0, this.order.length - 1);
    if (this.order.length && this.order[at] !== this.number) this.open(this.order[at]);
  }

  dragWindow(dx, dy) {
    const [level, width] = this.window;
    this.window = [level + (dy * width) / 300, clamp(width * Math.exp(dx / 200), 2, 8000)];
    this.refresh();
  }

  reset() {
    if (!this.scan) return;
    this.window = this.scan.window ?? EIGHT_BIT;
    this.stage.fit();
    this.refresh();
  }

  chooseTool(tool) {
    this.stage.tool = part("image").dataset.tool = tool;
    part("tools").querySelector(`[value=${tool}]`).checked = true;
  }

  // Everything on the screen follows from the viewer's state and its controls.
  refresh() {
    if (!this.scan) return;
    this.chooseTool(part("tools").querySelector(":checked").value);
    showReadings(this);
    this.drawStrip();
    this.drawSlice();
  }

  marks() {
    const { layer, index } = this;
    const outlines = part("show-outline").checked ? this.outlines() : [];
    const marks = outlines.filter((one) => one.index === index).map((outline) => ({ kind: "outline", outline }));
    if (!part("show-map").checked) return marks;
    const points = [];
    layer.findings.forEach(({ first, last, peak_index, peak, box }, at) => {
      const text = `${at + 1}`;
      if (peak && peak_index === index) points.push({ kind: "finding", point: peak, text });
      else if (box && first <= index && index <= last) marks.push({ kind: "finding", edges: box, text });
    });
    const isTop = index === this.topSlice();
    if (layer.peaks && !points.length && (isTop || !layer.findings.length)) {
      points.push({ kind: "finding", point: layer.peaks[index] });
    }
    return [...marks, ...points];
  }

  async drawSlice() {
    const drawing = ++this.drawings;
    part("image").setAttribute("aria-busy", true);
    // The slice before must not stay up for long under this one's number.
    const waiting = setTimeout(() => drawing === this.drawings && this.stage.show(null), 150);
    const pixels = await this.pixels(this.index).catch((error) => error);
    clearTimeout(waiting);
    if (drawing !== this.drawings) return;
    part("message").textContent = pixels.message ?? "";
    if (pixels.message) return this.stage.show(null);
    const map = part("show-map").checked && this.map;
    const gain = map && (part("relative").checked ? 1 : map.top) / map.steps;
    const shown = map && { ...map, gain, index: this.index };
    this.stage.show({ pixels, window: this.window, map: shown, marks: this.marks() });
    part("image").setAttribute("aria-busy", false);
  }

  drawStrip() {
    drawStrip(part("strip"), this);
  }

  actions() {
    return {
      ArrowUp: () => this.step(1),
      ArrowDown: () => this.step(-1),
      ArrowLeft: () => this.stepCase(-1),
      ArrowRight: () => this.stepCase(1),
      m: () => part("show-map").click(),
      t: () => this.scan && this.showSlice(this.topSlice()),
      "+": () => this.stage.zoomBy(1.5),
      "-": () => this.stage.zoomBy(1 / 1.5),
      0: () => this.reset(),
    };
  }

  // The page keeps its wheel and keys until the viewer is chosen, and once it is scrolled away.
  get inUse() {
    const { top, bottom } = part("stage").getBoundingClientRect();
    const seen = Math.min(bottom, innerHeight) - Math.max(top, 0);
    return this.root.matches(":focus-within") && seen > Math.min(bottom - top, innerHeight) / 2;
  }

  onKey(event) {
    const action = this.actions()[event.key.length > 1 ? event.key : event.key.toLowerCase()];
    const typing = event.target.matches("select, [type=search]");
    if (!action || typing || !this.inUse || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  onWheel(event) {
    if (!this.inUse || !this.scan) return;
    event.preventDefault();
    const moved = event.deltaMode ? event.deltaY * WHEEL_STEP : event.deltaY;
    if (event.ctrlKey || event.metaKey) {
      return this.stage.zoomBy(Math.exp(-clamp(moved, -25, 25) / 100), this.stage.place(event));
    }
    // A touchpad sends many small steps, and a mouse few large ones.
    if (Math.abs((this.wheeled += moved)) < WHEEL_STEP) return;
    this.step(-Math.sign(this.wheeled));
    this.wheeled = 0;
  }

  onStrip(event) {
    if (!event.buttons || !this.scan) return;
    const { bottom, height } = part("strip").getBoundingClientRect();
    part("strip").setPointerCapture(event.pointerId);
    this.showSlice(Math.floor(((bottom - event.clientY) / height) * this.scan.numbers.length));
  }
}
