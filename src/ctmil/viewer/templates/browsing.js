// This viewer fetches its scans from the server. It can search and sort them, and keeps the address.

const ROWS_AT_ONCE = 100;
const PIXEL_BYTES = 400e6;
const TOKEN = new URLSearchParams(location.search).get("token");

async function ask(path, options) {
  const response = await fetch(`${path}?token=${TOKEN}`, options).catch(() => {
    throw new Error("ctmil view has stopped. Start it again, and open the link that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

class ServedViewer extends Viewer {
  constructor(data) {
    super(data.palette);
    Object.assign(this, { data, rows: data.rows });
    if (!this.rows.some((row) => row.error !== null)) part("order").value = "probability";
    part("search").addEventListener("input", () => this.sort());
    part("search").addEventListener("keydown", ({ key }) => key === "Enter" && this.openFirst());
    part("order").addEventListener("change", () => {
      this.sort();
      this.openFirst();
    });
    part("preset").addEventListener("change", ({ target }) => {
      this.window = this.presets[target.value];
      this.refresh();
    });
    // The arrows should go back to the slices once a choice has been made with the pointer.
    this.root.addEventListener("pointerdown", () => (this.pointing = true));
    this.root.addEventListener("keydown", () => (this.pointing = false));
    this.root.addEventListener("change", ({ target }) => {
      if (this.pointing && target.matches("select")) this.root.focus({ preventScroll: true });
    });
    document.addEventListener("keydown", (event) => event.target === document.body && this.onKey(event));
    part("case-list").addEventListener("scroll", ({ target: list }) => {
      const below = list.scrollHeight - list.scrollTop - list.clientHeight;
      const beside = list.scrollWidth - list.scrollLeft - list.clientWidth;
      if (below + beside < 600) this.listUpTo(list.children.length + ROWS_AT_ONCE);
    });
    addEventListener("hashchange", () => this.followAddress());
  }

  start() {
    this.sort();
    this.followAddress();
    this.root.focus({ preventScroll: true });
  }

  get inUse() {
    return true;
  }

  sort() {
    const [key, text] = [part("order").value, part("search").value.trim().toLowerCase()];
    const narrows = ["doubt", "worth", "changed"].includes(key);
    this.order = [...this.rows.keys()].filter((number) => {
      const row = this.rows[number];
      const found = [row.name, row.target, outcome(row).split(" ·")[0]].join("\n").toLowerCase();
      return found.includes(text) && (!narrows || (row[key] ?? false) !== false);
    });
    // The run's own order is by name.
    if (key !== "name") this.order.sort((a, b) => (this.rows[b][key] ?? -1) - (this.rows[a][key] ?? -1));
    const [shown, all] = [this.order.length, this.rows.length].map((n) => n.toLocaleString("en"));
    const errors = this.order.filter((number) => isWrong(this.rows[number])).length;
    const among = errors ? `, ${errors.toLocaleString("en")} wrong` : "";
    part("count").textContent = `${shown} of ${all} scans${among}`;
    part("case-list").replaceChildren();
    this.listUpTo(ROWS_AT_ONCE);
  }

  listUpTo(count) {
    const numbers = this.order.slice(part("case-list").children.length, count);
    part("case-list").append(...numbers.map((number) => this.rowButton(number)));
  }

  rowButton(number) {
    const row = this.rows[number];
    const { targets } = this.data;
    const button = this.listButton(number, row, targets.length > 1 || targets[0].outputs.length > 1);
    if (row.changed) button.append(make("span", "corrected", "tag"));
    return button;
  }

  openFirst() {
    if (this.order.length) this.open(this.order[0]);
  }

  followAddress() {
    const { scan, ...wanted } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    const number = scan ? this.rows.findIndex((row) => row.name === scan) : this.order[0];
    if (number >= 0) return this.open(number, wanted);
    Object.assign(this, { scan: null, number: null, openings: this.openings + 1 });
    this.blank(`This run has no scan called ${scan}.`);
  }

  open(number, wanted) {
    const { name, target } = this.rows[number];
    if (!wanted) {
      this.keepAddress();
      history.pushState(null, "", `#${new URLSearchParams({ scan: name })}`);
    }
    document.title = `${name} · ctmil view`;
    this.listUpTo(this.order.indexOf(number) + 2);
    return super.open(number, { target, ...wanted });
  }

  keepAddress() {
    if (!this.scan) return;
    const place = { scan: this.scan.name, slice: this.scan.numbers[this.index] };
    if (this.scan.layers.length > 1) place.target = this.layer.target;
    history.replaceState(null, "", `#${new URLSearchParams(place)}`);
  }

  // The server reads one scan at a time, so those that were passed over are never asked for.
  async load(number) {
    const opening = this.openings;
    await this.loading?.catch(() => null);
    if (opening !== this.openings) throw new Error("Another scan was chosen.");
    this.loading = ask(`scans/${number}`);
    const { record, ...state } = await (await this.loading).json();
    return { ...record, state, blocks: new Map(), path: `scans/${number}` };
  }

  showScan(scan, wanted) {
    const header = scan.header_window && { header: scan.header_window };
    this.presets = { model: scan.window, ...header, ...this.data.windows };
    const names = Object.keys(this.presets).map((name) => new Option(`${name} window`, name));
    part("preset").replaceChildren(Object.assign(new Option("own window", ""), { hidden: true }), ...names);
    part("preset").hidden = !scan.window;
    super.showScan(scan, wanted);
  }

  refresh() {
    super.refresh();
    if (!this.scan) return;
    part("preset").value = Object.keys(this.presets).find((name) => this.presets[name] === this.window) ?? "";
    // Browsers refuse an address that changes with every turn of the wheel.
    clearTimeout(this.addressing);
    this.addressing = setTimeout(() => this.keepAddress(), 100);
  }

  async pixels(index) {
    const { scan } = this;
    const size = scan.rows * scan.columns;
    const slices = this.data.block_slices;
    const block = await this.block(scan, Math.floor(index / slices));
    this.fetchAhead(scan);
    const start = (index % slices) * size;
    return { values: block.subarray(start, start + size), width: scan.columns };
  }

  block(scan, at) {
    if (!scan.blocks.has(at)) {
      const bytes = ask(`${scan.path}/pixels/${at}`).then((response) => response.arrayBuffer());
      scan.blocks.set(at, bytes.then((buffer) => new Int16Array(buffer)));
      scan.blocks.get(at).catch(() => scan.blocks.delete(at));
    }
    return scan.blocks.get(at);
  }

  // The blocks nearest to the slice in view are fetched first, and far ones are let go.
  async fetchAhead(scan) {
    if (scan.fetching) return;
    scan.fetching = true;
    const slices = this.data.block_slices;
    const room = Math.max(3, PIXEL_BYTES / (2 * slices * scan.rows * scan.columns));
    const every = [...Array(Math.ceil(scan.numbers.length / slices)).keys()];
    while (this.scan === scan) {
      const gap = (at) => Math.abs((at + 0.5) * slices - this.index);
      every.sort((a, b) => gap(a) - gap(b));
      for (const far of every.slice(room)) scan.blocks.delete(far);
      const next = every.slice(0, room).find((at) => !scan.blocks.has(at));
      if (next === undefined || !(await this.block(scan, next).catch(() => null))) break;
    }
    scan.fetching = false;
  }
}
