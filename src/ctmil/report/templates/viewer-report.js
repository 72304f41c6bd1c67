// The report's viewer takes its scans from the page itself.

class EmbeddedViewer extends Viewer {
  constructor({ cases, palette }) {
    super(palette);
    Object.assign(this, { cases, order: [...cases.keys()] });
    const buttons = cases.map(({ name, layers }, number) =>
      this.listButton(number, { name, ...layers[0] }, layers.length > 1),
    );
    part("case-list").append(...buttons);
    this.open(0);
  }

  async load(number) {
    return this.cases[number];
  }

  async pixels(index) {
    const { pictures, window } = this.scan;
    const image = await createImageBitmap(new Blob([bytesOf(pictures[index])]));
    const { width, height } = image;
    const context = Object.assign(make("canvas"), { width, height }).getContext("2d");
    context.drawImage(image, 0, 0);
    const { data } = context.getImageData(0, 0, width, height);
    const [level, range] = window ?? EIGHT_BIT;
    const values = new Float32Array(width * height).map((_, at) => level + (data[4 * at] / 255 - 0.5) * range);
    return { values, width };
  }
}

new EmbeddedViewer(JSON.parse(part("viewer-data").textContent));
