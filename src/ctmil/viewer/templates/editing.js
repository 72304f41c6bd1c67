// This viewer can also correct labels. The server saves each change, and answers with the result.

class EditingViewer extends ServedViewer {
  constructor(data) {
    super(data);
    this.requests = Promise.resolve();
    const chosen = ({ value }) => (value === "" ? null : Number(value));
    part("scan-label").addEventListener("change", ({ target }) => this.change("label", chosen(target)));
    part("slice-label").addEventListener("change", ({ target }) => this.change("slice", chosen(target)));
    part("undo").addEventListener("click", () => this.send({ method: "DELETE" }));
  }

  // Finds the target of a layer, and the class that the layer stands for.
  place(layer = this.layer) {
    const at = this.data.targets.findIndex(({ outputs }) => outputs.includes(layer.target));
    const target = this.data.targets[at];
    const value = target.outputs.length === 1 ? 1 : target.outputs.indexOf(layer.target);
    return { at, target, value };
  }

  annotation(layer = this.layer, scan = this.scan) {
    return scan.state.annotations[this.place(layer).at];
  }

  relabel(scan) {
    for (const layer of scan.layers) {
      const { label } = this.annotation(layer, scan);
      layer.label = label === null ? null : Number(label === this.place(layer).value);
    }
    for (const [number, row] of Object.entries(scan.state.rows)) {
      this.rows[number] = row;
      const old = part("case-list").querySelector(`[data-number="${number}"]`);
      old?.replaceChildren(...this.rowButton(number).children);
      old?.classList.toggle("wrong", isWrong(row));
    }
  }

  // The record's own labels may be for evaluation only. They show until the scan is corrected.
  sliceLabel(index) {
    const own = this.annotation().slices[index];
    if (own !== undefined) return Number(own === this.place().value);
    return this.rows[this.number].changed ? null : super.sliceLabel(index);
  }

  outlines() {
    const boxes = this.annotation().boxes.map(([index, ...edges]) => ({ index, edges }));
    return [...super.outlines(), ...boxes];
  }

  marks() {
    const boxes = this.outlines().filter(({ index, edges }) => edges && index === this.index);
    const others = super.marks().filter(({ outline }) => !outline?.edges);
    return [...others, ...boxes.map(({ edges }) => ({ kind: "box", edges }))];
  }

  showScan(scan, wanted) {
    this.relabel(scan);
    if (!part("saved").className) this.say("");
    super.showScan(scan, wanted);
  }

  refresh() {
    super.refresh();
    if (!this.scan) return;
    const [{ target }, annotation, { state }] = [this.place(), this.annotation(), this.scan];
    if (this.listed !== annotation) {
      const names = target.outputs.length === 1 ? ["negative", "positive"] : target.classes;
      for (const id of ["scan-label", "slice-label"]) {
        part(id).replaceChildren(new Option("unknown", ""), ...names.map((name, at) => new Option(name, at)));
      }
      part("boxes").replaceChildren(...annotation.boxes.map((box) => this.boxButtons(box)));
      this.listed = annotation;
    }
    part("scan-label").value = annotation.label ?? "";
    part("slice-label").value = annotation.slices[this.index] ?? "";
    part("undo").disabled = !state.steps;
    part("training").hidden = !state.command;
    part("command").textContent = state.command;
  }

  boxButtons([index, ...edges]) {
    const [show, erase] = [make("button", `Box on image ${this.scan.images[index]}`), make("button", "Remove")];
    show.addEventListener("click", () => this.showSlice(index));
    erase.addEventListener("click", () => this.change("erase", null, { index, edges }));
    const row = make("div");
    row.append(show, erase);
    return row;
  }

  boxDrawn(edges) {
    this.change("draw", this.place().value, { edges });
  }

  change(kind, value, more = {}) {
    if (!this.scan) return;
    const body = JSON.stringify({ kind, value, target: this.place().at, index: this.index, ...more });
    this.send({ method: "POST", headers: { "Content-Type": "application/json" }, body });
  }

  // Changes go one after the other, so that the server has them in the order they were made.
  send(options) {
    const { scan } = this;
    if (!scan) return;
    this.say("Saving…");
    this.requests = this.requests.then(async () => {
      try {
        scan.state = await (await ask(`${scan.path}/changes`, options)).json();
        this.relabel(scan);
        if (scan === this.scan) this.say(options.body ? "Saved." : "Undone.");
      } catch (error) {
        this.say(`${scan.name}: ${error.message}`, true);
      }
      this.refresh();
    });
  }

  say(text, failed = false) {
    Object.assign(part("saved"), { textContent: text, className: failed ? "failed" : "" });
  }

  actions() {
    const toggleSlice = () => {
      const { value } = this.place();
      this.change("slice", this.annotation().slices[this.index] === value ? null : value);
    };
    return {
      ...super.actions(),
      b: () => this.chooseTool(this.stage.tool === "box" ? "window" : "box"),
      s: () => this.scan && toggleSlice(),
    };
  }

  onKey(event) {
    const undoes = event.key === "z" && (event.ctrlKey || event.metaKey);
    if (!undoes || event.target === part("search")) return super.onKey(event);
    event.preventDefault();
    part("undo").click();
  }
}

new EditingViewer(JSON.parse(part("viewer-data").textContent)).start();
