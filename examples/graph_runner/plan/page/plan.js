// A plan's data. Byte counts and times are BigInts; only positions on the screen are Numbers.

const LONGEST_TEXT = 600;

function shortened(text) {
  return text.length > LONGEST_TEXT ? `${text.slice(0, LONGEST_TEXT)}…` : text;
}

function grouped(count) {
  return String(count).replace(/\B(?=(\d{3})+$)/g, ",");
}

// `step` is the smallest difference that has to show, in bytes. It rounds up, as the summary does.
function roughly(bytes, step) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.max(0, Math.floor(Math.log2(Math.max(Number(bytes), 1)) / 10));
  const unit = 1024 ** power;
  const digits = step ? Math.max(0, Math.ceil(Math.log10(unit / step)) + 1) : 1;
  const scale = 10 ** Math.min(digits, 7);
  return `${Math.ceil((Number(bytes) / unit) * scale) / scale} ${units[power]}`;
}

function exactly(bytes) {
  return bytes < 1024n ? `${bytes} B` : `${roughly(bytes)} (${grouped(bytes)} bytes)`;
}

function percent(part, whole) {
  return `${whole > 0n ? ((100 * Number(part)) / Number(whole)).toFixed(1) : 0}%`;
}

class Plan {
  // A "moment" is an index into `times`: the stretch from that time to the next.
  constructor(data) {
    this.title = data.title;
    this.summary = data.summary;
    this.labels = data.labels;
    this.peak = data.peak;
    this.arena = BigInt(data.arena);
    this.times = data.times.map(BigInt);
    this.live = data.live.map(BigInt);
    this.xs = Float64Array.from(this.times, (time) => Number(time - this.times[0]));
    this.liveHeights = Float64Array.from(this.live, Number);
    this.buffers = data.buffers.map(([name, first, end, size, offset, note], index) => ({
      name, first, end, note, index,
      size: BigInt(size),
      offset: BigInt(offset),
      left: this.xs[first],
      right: this.xs[end],
      bottom: Number(offset),
      top: Number(offset) + Number(size),
    }));
    this.largestFirst = [...this.buffers].sort((a, b) => Number(b.size - a.size));
    this.whole = {
      left: 0,
      right: Math.max(this.xs.at(-1), 1),
      bottom: 0,
      top: Math.max(Number(this.arena), 1),
    };
  }

  momentAt(x) {
    let [low, high] = [0, this.xs.length];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (this.xs[middle] <= x) low = middle;
      else high = middle;
    }
    return low;
  }

  describeTime(time) {
    const label = this.labels[Number(time)];
    return label ? `${grouped(time)} (${shortened(label)})` : grouped(time);
  }

  holders(moment) {
    return this.largestFirst.filter((buffer) => buffer.first <= moment && moment < buffer.end);
  }

  search(text) {
    const wanted = text.toLowerCase();
    this.searched ??= this.buffers.map(({ name, note }) => `${name}\n${note}`.toLowerCase());
    const found = this.largestFirst.filter(({ index }) => this.searched[index].includes(wanted));
    return found.sort((a, b) => (b.name === text) - (a.name === text));
  }
}
