// A canvas with axes, which shows a window {left, right, bottom, top} of times and bytes.

const MARGIN = { left: 104, right: 12, top: 8, bottom: 22 };

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(name);
}

class Chart {
  constructor(element) {
    this.element = element;
    this.canvas = element.querySelector("canvas");
    this.context = this.canvas.getContext("2d");
  }

  // Clears the canvas, and draws the axes around an empty plot.
  begin(plan, view) {
    const { canvas, context, element } = this;
    this.view = view;
    this.scale = devicePixelRatio;
    this.width = Math.max(element.clientWidth - MARGIN.left - MARGIN.right, 1);
    this.height = Math.max(element.clientHeight - MARGIN.top - MARGIN.bottom, 1);
    const width = Math.round(element.clientWidth * this.scale);
    const height = Math.round(element.clientHeight * this.scale);
    if (canvas.width !== width) canvas.width = width;
    if (canvas.height !== height) canvas.height = height;
    context.reset();
    context.scale(this.scale, this.scale);
    context.translate(MARGIN.left, MARGIN.top);
    context.font = "11px system-ui, sans-serif";
    context.fillStyle = colour("--free");
    context.fillRect(0, 0, this.width, this.height);
    context.fillStyle = colour("--faint");
    this.drawTimeAxis(plan.times[0]);
    this.drawByteAxis();
    context.beginPath();
    context.rect(0, 0, this.width, this.height);
    context.clip();
  }

  drawTimeAxis(origin) {
    const { context, view } = this;
    const room = context.measureText(grouped(origin + BigInt(Math.ceil(view.right)))).width + 40;
    const least = Math.max(((view.right - view.left) * room) / this.width, 1);
    const decade = 10 ** Math.floor(Math.log10(least));
    const step = BigInt([1, 2, 5, 10].find((factor) => factor * decade >= least) * decade);
    const start = ((origin + BigInt(Math.ceil(view.left)) + step - 1n) / step) * step;
    context.textAlign = "center";
    for (let time = start; Number(time - origin) <= view.right; time += step) {
      const x = this.x(Number(time - origin));
      const half = context.measureText(grouped(time)).width / 2;
      context.fillRect(x, this.height, 1, 4);
      context.fillText(grouped(time), Math.min(x, this.width + 10 - half), this.height + 16);
    }
  }

  drawByteAxis() {
    const { context, view } = this;
    const least = ((view.top - view.bottom) * 30) / this.height;
    const step = 2 ** Math.max(0, Math.ceil(Math.log2(least)));
    context.textAlign = "right";
    for (let bytes = Math.ceil(view.bottom / step) * step; bytes <= view.top; bytes += step) {
      context.fillRect(-4, this.y(bytes), 4, 1);
      context.fillText(roughly(bytes, step), -7, this.y(bytes) + 4);
    }
  }

  // A dashed line across the plot, with a caption.
  markTime(x, caption) {
    const { context } = this;
    context.strokeStyle = context.fillStyle = colour("--mark");
    context.setLineDash([5, 3]);
    context.beginPath();
    context.moveTo(this.x(x), 0);
    context.lineTo(this.x(x), this.height);
    context.stroke();
    const onRight = this.x(x) > this.width / 2;
    context.textAlign = onRight ? "right" : "left";
    context.fillText(caption, this.x(x) + (onRight ? -5 : 5), 11);
  }

  x(time) {
    return ((time - this.view.left) / (this.view.right - this.view.left)) * this.width;
  }

  y(bytes) {
    return ((this.view.top - bytes) / (this.view.top - this.view.bottom)) * this.height;
  }

  // Where the pointer is, as fractions of the plot from its left and its bottom.
  fractions(event) {
    const box = this.element.getBoundingClientRect();
    const across = (event.clientX - box.left - MARGIN.left) / this.width;
    const up = 1 - (event.clientY - box.top - MARGIN.top) / this.height;
    return { across, up, inside: across >= 0 && across < 1 && up > 0 && up <= 1 };
  }
}
