// These functions put the viewer's state into words, and draw the strip of slices.

const LEGENDS = {
  evidence: "Evidence, on one scale for all scans: a scan without the finding looks cold.",
  relative: "Evidence, scaled to this scan's peak. It shows where the model looked, not how sure it is.",
  attention: "Raw attention sums to one in every bag, with or without a finding. 1 is the bag's largest weight.",
};

function imageName({ images }, index) {
  const [number, count] = [images[index], images.length];
  const fromOne = images.every((one) => one >= 1 && one <= count);
  return fromOne ? `Image ${number} of ${count}` : `Image ${number} (${index + 1} of ${count})`;
}

function showReadings(viewer) {
  const { scan, layer, index, map, mapKind } = viewer;
  const [level, width] = viewer.window.map(Math.round);
  const relative = part("relative").checked;
  part("slice-name").textContent = imageName(scan, index);
  part("top-slice").hidden = index !== viewer.topSlice();
  const plain = viewer.window === EIGHT_BIT;
  part("window-name").textContent = plain ? "" : `Level ${level}, width ${width}`;
  const scored = layer.probability !== null;
  const facts = [
    ["Target", layer.target],
    ["Label", word(layer.label)],
    ["Predicted", word(layer.predicted)],
    ["Probability", scored && figure(layer.probability)],
    ["Threshold", layer.threshold],
    ["Slice label", word(viewer.sliceLabel(index))],
    ["Slice score", scored && figure(layer.scores[index])],
    ["Slice threshold", layer.slice_threshold],
    ["Raw attention", mapKind === "attention" && layer.weights[index].toFixed(3)],
    ["In the tables", `slice ${scan.numbers[index]}`],
  ].filter(([, value]) => value && value !== "unknown");
  part("facts").replaceChildren(...facts.flatMap(([k, v]) => [make("dt", k), make("dd", v)]));
  part("scale").hidden = !map;
  part("scale-top").textContent = map && relative ? figure(map.top) : "1";
  part("legend").textContent = LEGENDS[relative && mapKind === "evidence" ? "relative" : mapKind];
  const count = scan.numbers.length;
  const notes = [
    scan.shown.length < count && `This page holds ${scan.shown.length} of the ${count} slices.`,
    scored && !layer.peaks && "This model scores whole slices, so it has no map.",
    layer.peaks && !map && scan.pictures && "This page has no room for this target's map.",
    !scan.sided && "These files do not record left and right.",
  ];
  part("warning").hidden = !scan.warning;
  part("warning").textContent = `Warning: ${scan.warning}`;
  part("notes").textContent = notes.filter(Boolean).join(" ");
}

// The head is at the top. Each bar is a slice's score, green marks a label, and blue the top slice.
function drawStrip(canvas, viewer) {
  const { scan, layer, index, mapKind } = viewer;
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const context = cleared(canvas, width * devicePixelRatio, height * devicePixelRatio);
  context.scale(devicePixelRatio, devicePixelRatio);
  const values = (mapKind === "attention" ? layer.weights : layer.scores) ?? [];
  const scaled = part("relative").checked || mapKind === "attention";
  const room = (width - 12) / ((scaled && values.reduce((a, b) => Math.max(a, b), 0)) || 1);
  const pitch = height / scan.numbers.length;
  const bar = (at, colour, left, length) => {
    context.fillStyle = colour;
    const thickness = Math.max(pitch > 4 ? pitch - 1 : pitch, 1.5);
    context.fillRect(left, height - (at + 1) * pitch, length, thickness);
  };
  const score = (at, colour) => bar(at, colour, 7, Math.max(1, (values[at] ?? 0) * room));
  const outlined = new Set(viewer.outlines().map((outline) => outline.index));
  scan.numbers.forEach((_, at) => {
    score(at, "#6c8597");
    if (viewer.sliceLabel(at) === 1 || outlined.has(at)) bar(at, COLOURS.outline, 0, 4);
  });
  bar(index, "#ffffff55", 0, width);
  score(index, "#fff");
  if (layer.scores) score(viewer.topSlice(), COLOURS.finding);
}
