// The two charts.

// Pixels as 0xAABBGGRR. Neighbours in a file get different colours.
const PALETTE = [
  0xffe0b07c, 0xff7cb8f2, 0xff9ccf8c, 0xff9a94ec, 0xffdca8bf,
  0xffc9cf7f, 0xff7fd6e3, 0xffcdaaea, 0xff9bb0c9, 0xffd6bfa6, 0xff78cfbc,
];
const DIMMED = 0x30909090;
const FOUND = 0xff1a8cff;

function darker(pixel) {
  return pixel - ((pixel >>> 2) & 0x3f3f3f);
}

class BufferMap extends Chart {
  // The buffers are written straight into pixels, which costs a small part of a canvas call for
  // each. `owners` remembers whose each pixel is, so that hovering searches nothing.
  draw(plan, view, found, marker) {
    this.begin(plan, view);
    this.plan = plan;
    const columns = Math.ceil(this.width * this.scale);
    const rows = Math.ceil(this.height * this.scale);
    if (this.image?.width !== columns || this.image.height !== rows) {
      this.image = new ImageData(columns, rows);
      this.pixels = new Uint32Array(this.image.data.buffer);
      this.owners = new Int32Array(columns * rows);
    }
    this.pixels.fill(0);
    this.owners.fill(-1);
    this.labelled = [];
    for (const buffer of plan.largestFirst) {
      this.paint(buffer, found ? DIMMED : PALETTE[buffer.index % PALETTE.length], 1);
    }
    for (const buffer of found ?? []) this.paint(buffer, FOUND, Math.ceil(3 * this.scale));

    const { context, scale } = this;
    context.putImageData(this.image, MARGIN.left * scale, MARGIN.top * scale);
    context.globalCompositeOperation = "destination-over";
    context.fillStyle = colour("--free");
    context.fillRect(0, 0, this.width, this.height);
    context.globalCompositeOperation = "source-over";
    this.drawLabels();
    this.markTime(marker, "");
  }

  // The part of `buffer` that is in view, in CSS pixels of the plot; null if there is none.
  box(buffer) {
    const { left, right, bottom, top } = this.view;
    if (buffer.right <= left || buffer.left >= right) return null;
    if (buffer.top <= bottom || buffer.bottom >= top) return null;
    const x = Math.max(this.x(buffer.left), 0);
    const y = Math.max(this.y(buffer.top), 0);
    const width = Math.min(this.x(buffer.right), this.width) - x;
    return { x, y, width, height: Math.min(this.y(buffer.bottom), this.height) - y };
  }

  // A buffer covers at least `least` pixels each way, so that the smallest can be seen too.
  paint(buffer, pixel, least) {
    const box = buffer.first < buffer.end && buffer.size > 0n && this.box(buffer);
    if (!box) return;
    const { pixels, owners, scale } = this;
    const { width: columns, height: rows } = this.image;
    const left = Math.max(Math.min(Math.round(box.x * scale), columns - least), 0);
    const top = Math.max(Math.min(Math.round(box.y * scale), rows - least), 0);
    const right = Math.max(Math.round((box.x + box.width) * scale), left + least);
    const bottom = Math.max(Math.round((box.y + box.height) * scale), top + least);
    const edge = right - left > 3 && bottom - top > 3 ? darker(pixel) : pixel;
    for (let row = top; row < bottom; ++row) {
      const value = row === top ? edge : pixel;
      for (let at = row * columns + left, end = row * columns + right; at < end; ++at) {
        pixels[at] = value;
        owners[at] = buffer.index;
      }
      pixels[row * columns + left] = edge;
    }
    if (pixel !== DIMMED && box.width > 30 && box.height > 14) this.labelled.push([buffer, box]);
  }

  drawLabels() {
    const { context } = this;
    context.fillStyle = "#1c2128";
    context.textAlign = "center";
    for (const [{ name }, { x, y, width, height }] of this.labelled) {
      const room = Math.floor((width - 6) / 6.5);
      const text = name.length > room ? `…${name.slice(1 - room)}` : name;
      context.fillText(text, x + width / 2, y + height / 2 + 4, width - 6);
    }
  }

  bufferAt(event) {
    const { across, up, inside } = this.fractions(event);
    if (!inside) return undefined;
    const { width: columns, height: rows } = this.image;
    const owner = this.owners[Math.floor((1 - up) * rows) * columns + Math.floor(across * columns)];
    return this.plan.buffers[owner];
  }
}

class LiveChart extends Chart {
  draw(plan, { left, right }, marker, caption) {
    this.begin(plan, { left, right, bottom: 0, top: plan.whole.top * 1.2 });
    const { context } = this;
    // A column of pixels shows the most that is live within it, so no peak is lost.
    context.fillStyle = colour("--live");
    const columns = Math.ceil(this.width * this.scale);
    for (let column = 0, moment = plan.momentAt(left); column < columns; ++column) {
      const end = left + ((column + 1) / columns) * (right - left);
      let most = plan.liveHeights[moment];
      while (plan.xs[moment + 1] < end) most = Math.max(most, plan.liveHeights[++moment]);
      context.fillRect(column / this.scale, this.y(most), 1 / this.scale, this.height);
    }
    const arena = this.y(Number(plan.arena));
    const markedLeft = this.x(marker) < this.width / 2;
    context.fillStyle = colour("--ink");
    context.fillRect(0, Math.round(arena) - 1, this.width, 1);
    context.textAlign = markedLeft ? "right" : "left";
    context.fillText(`arena ${roughly(plan.arena)}`, markedLeft ? this.width - 5 : 5, arena - 4);
    this.markTime(marker, caption);
  }

  xAt(event) {
    const { across, inside } = this.fractions(event);
    return inside ? this.view.left + across * (this.view.right - this.view.left) : undefined;
  }
}
