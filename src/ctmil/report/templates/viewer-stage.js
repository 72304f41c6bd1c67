// The stage draws one slice with what lies over it, and turns gestures into zoom, pan and window.

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const COLOURS = { finding: "#5ad1ff", outline: "#40e0a0", box: "#ffe14d" };
const MOST_ZOOM = 16;
const OVERLAY_SIDE = 256;
const SWIPE_PIXELS = 18;

// The map and its bar both take their colours from this table.
function colourTable(palette) {
  const opacity = (level) => 0.6 * clamp((level / 255 - 0.05) / 0.3, 0, 1);
  const bytes = palette.flatMap((colour, level) => [...colour, 255 * opacity(level)]);
  return new Uint32Array(new Uint8ClampedArray(bytes).buffer);
}

// Setting a canvas's size allocates it afresh, which is too slow to do for every slice.
function cleared(canvas, width, height) {
  const size = { width: Math.round(width), height: Math.round(height) };
  if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
  const context = canvas.getContext("2d");
  context.resetTransform();
  context.clearRect(0, 0, canvas.width, canvas.height);
  return context;
}

// Each of `colours` holds one pixel's four bytes.
function paint(canvas, width, colours) {
  const image = new ImageData(new Uint8ClampedArray(colours.buffer), width);
  cleared(canvas, width, image.height).putImageData(image, 0, 0);
}

function windowed(values, [level, width]) {
  const colours = new Uint32Array(values.length);
  const [gain, offset] = [255 / width, 128 - (level * 255) / width];
  for (let at = 0; at < values.length; at++) {
    const grey = values[at] * gain + offset;
    colours[at] = 0xff000000 | ((grey < 0 ? 0 : grey > 255 ? 255 : grey | 0) * 0x010101);
  }
  return colours;
}

// Gives each sample along an axis its two cells and their weights, as Span.weights does.
function interpolation(axis, pixels, samples) {
  return Array.from({ length: samples }, (_, sample) => {
    const place = ((sample + 0.5) * pixels) / samples;
    const cell = (place - axis.first) / axis.step;
    const seen = place > axis.start && place < axis.stop;
    return [0, 1].flatMap((next) => {
      const at = Math.floor(cell) + next;
      return seen && at >= 0 && at < axis.cells ? [at, 1 - Math.abs(cell - at)] : [0, 0];
    });
  });
}

function outlinePath({ top, left, height, width, bits }) {
  const path = new Path2D();
  if (!bits) {
    path.rect(left, top, width, height);
    return path;
  }
  const marked = (row, column) => {
    const at = row * width + column;
    const inside = row >= 0 && row < height && column >= 0 && column < width;
    return inside ? (bits[at >> 3] >> (7 - (at & 7))) & 1 : 0;
  };
  for (let row = 0; row <= height; row++) {
    for (let column = 0; column <= width; column++) {
      for (const [down, across] of [[0, 1], [1, 0]]) {
        if (marked(row, column) === marked(row - across, column - down)) continue;
        path.moveTo(left + column, top + row);
        path.lineTo(left + column + across, top + row + down);
      }
    }
  }
  return path;
}

class Stage {
  // `listener` hears of slices to step, of a new window and of a box that was drawn.
  constructor(canvas, palette, listener) {
    Object.assign(this, { canvas, listener, colours: colourTable(palette), tool: "window" });
    this.grey = document.createElement("canvas");
    this.overlay = document.createElement("canvas");
    this.pointers = new Map();
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.addEventListener("pointerdown", (event) => this.press(event));
    canvas.addEventListener("pointermove", (event) => this.move(event));
    canvas.addEventListener("pointerup", (event) => this.release(event));
    canvas.addEventListener("pointercancel", (event) => this.release(event));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  open(scan) {
    Object.assign(this, { scan, scene: null, draft: null });
    this.fit();
  }

  fit() {
    Object.assign(this, { zoom: 1, pan: [0, 0] });
    this.draw();
  }

  // A scene has the slice's `pixels`, its `window` and `map`, and the `marks` over them.
  show(scene) {
    this.scene = scene;
    if (scene) {
      paint(this.grey, scene.pixels.width, windowed(scene.pixels.values, scene.window));
      if (scene.map) this.paintMap(scene.map);
    }
    this.draw();
  }

  paintMap({ rows, columns, levels, index, gain }) {
    const down = interpolation(rows, this.scan.rows, OVERLAY_SIDE);
    const across = interpolation(columns, this.scan.columns, OVERLAY_SIDE);
    const cells = levels.subarray(index * rows.cells * columns.cells);
    const colours = new Uint32Array(OVERLAY_SIDE ** 2);
    const line = new Float32Array(columns.cells);
    down.forEach(([upper, upperWeight, lower, lowerWeight], row) => {
      for (let cell = 0; cell < line.length; cell++) {
        const [above, below] = [upper * line.length + cell, lower * line.length + cell];
        line[cell] = 255 * gain * (upperWeight * cells[above] + lowerWeight * cells[below]);
      }
      for (let column = 0; column < OVERLAY_SIDE; column++) {
        const x = across[column];
        const level = Math.min(255, x[1] * line[x[0]] + x[3] * line[x[2]] + 0.5);
        colours[row * OVERLAY_SIDE + column] = this.colours[level | 0];
      }
    });
    paint(this.overlay, OVERLAY_SIDE, colours);
  }

  // It takes the scan's columns and rows to the canvas's CSS pixels.
  get matrix() {
    const { rows, columns, spacing } = this.scan;
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const scale = this.zoom * Math.min(width / columns / spacing[1], height / rows / spacing[0]);
    return new DOMMatrix()
      .translate(width / 2 + this.pan[0], height / 2 + this.pan[1])
      .scale(scale * spacing[1], scale * spacing[0])
      .translate(-columns / 2, -rows / 2);
  }

  draw() {
    const { canvas, scene } = this;
    const context = cleared(canvas, canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio);
    if (!scene) return;
    const matrix = this.matrix;
    context.setTransform(new DOMMatrix().scale(devicePixelRatio).multiply(matrix));
    for (const picture of scene.map ? [this.grey, this.overlay] : [this.grey]) {
      context.drawImage(picture, 0, 0, this.scan.columns, this.scan.rows);
    }
    context.setTransform(new DOMMatrix().scale(devicePixelRatio));
    context.font = "600 12px system-ui, sans-serif";
    const draft = this.draft ? [{ kind: "box", edges: this.draft }] : [];
    for (const mark of [...scene.marks, ...draft]) this.drawMark(context, matrix, mark);
  }

  drawMark(context, matrix, { kind, edges, outline, point, text }) {
    const path = new Path2D();
    let corner;
    if (point) {
      // The cross has an open centre, so that it hides nothing of a small lesion.
      const { x, y } = matrix.transformPoint({ x: point[1] + 0.5, y: point[0] + 0.5 });
      for (const [dx, dy] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
        path.moveTo(x + 7 * dx, y + 7 * dy);
        path.lineTo(x + 15 * dx, y + 15 * dy);
      }
      corner = { x: x + 8, y: y - 4 };
    } else {
      const [top, left, bottom, right] = edges ?? [];
      const box = { top, left, height: bottom - top + 1, width: right - left + 1 };
      path.addPath(outlinePath(outline ?? box), matrix);
      corner = matrix.transformPoint({ x: left ?? 0, y: top ?? 0 });
    }
    context.setLineDash(kind === "finding" && edges ? [4, 4] : []);
    for (const [colour, width] of [["#0009", 3.5], [COLOURS[kind], 1.5]]) {
      Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineWidth: width });
      context.stroke(path);
      if (text) context[width > 2 ? "strokeText" : "fillText"](text, corner.x, corner.y - 4);
    }
  }

  // `about` is a point on the canvas, which stays where it is.
  zoomBy(factor, about) {
    const centre = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
    const zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    const offset = centre.map((middle, axis) => (about?.[axis] ?? middle) - middle);
    const moved = this.pan.map((pan, axis) => (pan - offset[axis]) * (zoom / this.zoom - 1));
    this.zoom = zoom;
    this.panBy(...moved);
  }

  panBy(dx, dy) {
    const sides = [this.canvas.clientWidth, this.canvas.clientHeight];
    const limits = sides.map((side) => (side * (this.zoom - 1)) / 2);
    this.pan = [dx, dy].map((step, axis) => clamp(this.pan[axis] + step, -limits[axis], limits[axis]));
    this.draw();
  }

  place(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  pixelAt([x, y]) {
    const point = this.matrix.inverse().transformPoint({ x, y });
    const { rows, columns } = this.scan;
    return [clamp(Math.floor(point.y), 0, rows - 1), clamp(Math.floor(point.x), 0, columns - 1)];
  }

  press(event) {
    if (!this.scan) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, (this.origin = this.place(event)));
    Object.assign(this, { swiped: 0, draft: null, gesture: this.tool });
    if (this.pointers.size > 1) this.gesture = "pinch";
    else if (event.button === 1 || event.shiftKey) this.gesture = "pan";
    else if (event.button === 2) this.gesture = "window";
    else if (event.pointerType === "touch" && this.tool === "window") this.gesture = "swipe";
  }

  move(event) {
    const [last, now] = [this.pointers.get(event.pointerId), this.place(event)];
    if (!last) return;
    this.pointers.set(event.pointerId, now);
    const [dx, dy] = [now[0] - last[0], now[1] - last[1]];
    const other = [...this.pointers.values()].find((point) => point !== now);
    if (this.gesture === "pan") this.panBy(dx, dy);
    else if (this.gesture === "window") this.listener.dragWindow(dx, dy);
    else if (this.gesture === "swipe") {
      this.swiped += Math.abs(dx) > Math.abs(dy) ? dx : -dy;
      const steps = Math.trunc(this.swiped / SWIPE_PIXELS);
      this.swiped -= steps * SWIPE_PIXELS;
      if (steps) this.listener.step(steps);
    } else if (this.gesture === "pinch" && other) {
      const gap = (point) => Math.hypot(point[0] - other[0], point[1] - other[1]) || 1;
      this.zoomBy(gap(now) / gap(last), now.map((one, axis) => (one + other[axis]) / 2));
      this.panBy(dx / 2, dy / 2);
    } else if (this.gesture === "box" && this.scene) {
      const [a, b] = [this.pixelAt(this.origin), this.pixelAt(now)];
      this.draft = [Math.min, Math.max].flatMap((end) => [end(a[0], b[0]), end(a[1], b[1])]);
      this.draw();
    }
  }

  release(event) {
    this.pointers.delete(event.pointerId);
    const [edges, now] = [this.draft, this.place(event)];
    if (!edges) return;
    this.draft = null;
    this.draw();
    const dragged = Math.hypot(now[0] - this.origin[0], now[1] - this.origin[1]) > 4;
    if (event.type === "pointerup" && dragged) this.listener.boxDrawn(edges);
  }
}
