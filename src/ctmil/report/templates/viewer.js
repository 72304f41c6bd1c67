"use strict";
(() => {
  const part = (id) => document.getElementById(id);
  const { cases, palette } = JSON.parse(part("viewer-data").textContent);
  const viewer = part("viewer");
  const MAX_OPACITY = 0.7;
  const WHEEL_STEP = 40;
  const LEGENDS = {
    evidence: "Evidence, on one scale for all scans: a scan without the finding looks cold.",
    attention:
      "Raw attention. It sums to one in every bag, with or without a finding, " +
      "and is shown relative to the bag's largest weight.",
  };
  let scan, layerIndex, sliceIndex;
  let drawings = 0;
  let wheeled = 0;

  // Names are the user's text, and enter the page as textContent only.
  function make(tag, text = "") {
    const element = document.createElement(tag);
    element.textContent = text;
    return element;
  }

  const word = (value) => (value === null ? "unknown" : value ? "positive" : "negative");
  const isWrong = (layer) => layer.label !== null && Boolean(layer.label) !== layer.predicted;
  const ofSlices = () => scan.slices.map((slice) => slice.layers[layerIndex]);
  const mapKind = () => (part("show-attention").checked ? "attention" : "evidence");

  function outcome(layer) {
    if (layer.label === null) return `predicted ${word(layer.predicted)}`;
    return `${isWrong(layer) ? "false" : "true"} ${word(layer.predicted)}`;
  }

  async function decoded(address) {
    if (!address) return null;
    const image = new Image();
    image.src = address;
    await image.decode();
    return image;
  }

  function coloured(map, width, height) {
    const canvas = Object.assign(make("canvas"), { width, height });
    const context = canvas.getContext("2d");
    context.drawImage(map, 0, 0, width, height);
    const pixels = context.getImageData(0, 0, width, height);
    for (let at = 0; at < pixels.data.length; at += 4) {
      const value = pixels.data[at];
      pixels.data.set(palette[value], at);
      pixels.data[at + 3] = MAX_OPACITY * value;
    }
    context.putImageData(pixels, 0, 0);
    return canvas;
  }

  async function drawSlice() {
    const slice = scan.slices[sliceIndex];
    const { width, height } = scan;
    const canvas = part("image");
    const drawing = ++drawings;
    canvas.setAttribute("aria-busy", true);
    const addresses = [
      slice.image,
      part("show-map").checked && slice.layers[layerIndex][mapKind()],
      part("show-outline").checked && slice.outline,
    ];
    const [image, map, outline] = await Promise.all(addresses.map(decoded));
    // A later slice may have been asked for while this one was decoded.
    if (drawing !== drawings) return;
    const context = Object.assign(canvas, { width, height }).getContext("2d");
    context.imageSmoothingQuality = "high";
    for (const picture of [image, map && coloured(map, width, height), outline]) {
      if (picture) context.drawImage(picture, 0, 0, width, height);
    }
    canvas.setAttribute("aria-busy", false);
  }

  function showSlice(index) {
    sliceIndex = Math.max(0, Math.min(scan.slices.length - 1, index));
    const layer = scan.layers[layerIndex];
    const slice = ofSlices()[sliceIndex];
    part("slice-name").textContent = `Slice ${scan.slices[sliceIndex].number}`;
    [...part("strip").children].forEach((row, at) => {
      row.setAttribute("aria-current", at === sliceIndex);
    });
    const facts = [
      ["Target", layer.target],
      ["Label", word(layer.label)],
      ["Predicted", word(layer.predicted)],
      ["Probability", layer.probability.toFixed(2)],
      ["Threshold", layer.threshold],
      ["Slice label", word(slice.label)],
      ["Slice score", slice.score.toFixed(2)],
      ["Slice threshold", layer.slice_threshold ?? "unknown"],
      ["Raw attention", slice.weight.toFixed(3)],
    ].filter(([, value]) => value !== "unknown");
    part("facts").replaceChildren(...facts.flatMap(([k, v]) => [make("dt", k), make("dd", v)]));
    drawSlice();
  }

  function showStrip() {
    const slices = ofSlices();
    const heaviest = Math.max(...slices.map((slice) => slice.weight)) || 1;
    const rows = slices.map((slice) => {
      const row = make("div");
      const length = mapKind() === "attention" ? slice.weight / heaviest : slice.score;
      row.appendChild(make("i")).style.width = `${100 * length}%`;
      row.classList.toggle("positive", slice.label === 1);
      return row;
    });
    part("strip").replaceChildren(...rows);
    part("legend").textContent = LEGENDS[mapKind()];
    const notes = [
      `The strip shows each slice's ${mapKind() === "attention" ? "raw attention" : "score"}.`,
      slices.some((slice) => slice.label === 1) && "Green marks those labelled positive.",
      slices.length < scan.count && `${slices.length} of the ${scan.count} slices are shown.`,
      !scan.sided && "These files do not record left and right.",
      scan.warning && `Warning: ${scan.warning}`,
    ];
    part("notes").textContent = notes.filter(Boolean).join(" ");
  }

  function showLayer(index) {
    layerIndex = index;
    const scores = ofSlices().map((slice) => slice.score);
    showStrip();
    showSlice(scores.indexOf(Math.max(...scores)));
  }

  function showCase(index) {
    scan = cases[(index + cases.length) % cases.length];
    const list = part("case-list");
    [...list.children].forEach((button, at) => {
      button.setAttribute("aria-pressed", cases[at] === scan);
    });
    part("case-name").textContent = scan.name;
    const [level, width] = scan.window ?? [];
    part("window-name").textContent = scan.window ? `Level ${level}, width ${width}` : "";
    for (const side of viewer.querySelectorAll(".side")) side.hidden = !scan.sided;
    part("target").replaceChildren(...scan.layers.map((layer) => make("option", layer.target)));
    part("target-choice").hidden = scan.layers.length < 2;
    part("outline-choice").hidden = !scan.slices.some((slice) => slice.outline);
    showLayer(0);
  }

  function stepCase(step) {
    showCase(cases.indexOf(scan) + step);
    part("case-list").children[cases.indexOf(scan)].scrollIntoView({ block: "nearest" });
  }

  function onKey(event) {
    const inUse = viewer.matches(":hover, :focus-within") && event.target !== part("target");
    const action = {
      ArrowUp: () => showSlice(sliceIndex + 1),
      ArrowDown: () => showSlice(sliceIndex - 1),
      ArrowLeft: () => stepCase(-1),
      ArrowRight: () => stepCase(1),
      m: () => part("show-map").click(),
      M: () => part("show-map").click(),
    }[event.key];
    if (!inUse || !action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  function onWheel(event) {
    if (event.ctrlKey) return;
    event.preventDefault();
    // A touchpad sends many small steps, and a mouse few large ones.
    wheeled += event.deltaMode ? event.deltaY * WHEEL_STEP : event.deltaY;
    if (Math.abs(wheeled) < WHEEL_STEP) return;
    showSlice(sliceIndex - Math.sign(wheeled));
    wheeled = 0;
  }

  function onDrag(event) {
    if (!event.buttons) return;
    const rows = [...part("strip").children];
    const under = rows.findIndex((row) => row.getBoundingClientRect().top <= event.clientY);
    showSlice(under < 0 ? rows.length : under);
  }

  cases.forEach(({ name, layers: [layer] }, index) => {
    const button = part("case-list").appendChild(make("button"));
    const verdict = `${outcome(layer)} · ${layer.probability.toFixed(2)}`;
    button.append(make("span", name), make("span", verdict));
    button.classList.toggle("wrong", isWrong(layer));
    button.addEventListener("click", () => showCase(index));
  });
  const colours = new Uint8ClampedArray(palette.flatMap((colour) => [...colour, 255]));
  part("palette").getContext("2d").putImageData(new ImageData(colours, palette.length), 0, 0);
  document.addEventListener("keydown", onKey);
  part("display").addEventListener("wheel", onWheel, { passive: false });
  part("strip").addEventListener("pointerdown", onDrag);
  part("strip").addEventListener("pointermove", onDrag);
  part("target").addEventListener("change", (event) => showLayer(event.target.selectedIndex));
  for (const id of ["show-map", "show-attention", "show-outline"]) {
    part(id).addEventListener("change", () => {
      showStrip();
      showSlice(sliceIndex);
    });
  }
  showCase(0);
})();
