// The data (see data.py), and what every part of the page needs.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const US = 1e6;

/** Makes an element. Strings become text nodes, so a name from the trace is never markup. */
function element(tag, properties, ...children) {
  const { style, ...rest } = properties ?? {};
  const made = Object.assign(document.createElement(tag), rest);
  Object.assign(made.style, style);
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

const TIME_UNITS = [[1e12, "s"], [1e9, "ms"], [1e6, "µs"], [1e3, "ns"]];
const unitFor = (value, units) => units.find(([size]) => Math.abs(value) >= size) ?? units.at(-1);

function withUnit(value, units) {
  const [size, name] = unitFor(value, units);
  return `${Number((value / size).toPrecision(4))} ${name}`;
}

const duration = (ps) => withUnit(ps, TIME_UNITS);
const rate = (value) => withUnit(value, [[1e9, "GB/s"], [1e6, "MB/s"], [1e3, "kB/s"], [1, "B/s"]]);
const bytes = (n) => withUnit(n, [[2 ** 30, "GiB"], [2 ** 20, "MiB"], [1024, "KiB"], [1, "B"]]);
const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);

/** A time, with enough places to tell it from one that is `step` away. */
function moment(ps, step, largest = ps) {
  const [size, name] = unitFor(largest, TIME_UNITS);
  const places = Math.min(12, Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9)));
  return ps ? `${(ps / size).toFixed(places)} ${name}` : "0";
}

/** The first index at which a sorted array holds at least `value`. */
function lowerBound(array, value, low = 0) {
  for (let high = array.length; low < high; ) {
    const middle = (low + high) >>> 1;
    if (array[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

const CAUSE_COLOURS = {
  running: "#12a474", nothing_submitted: "#cfd6e0", host_latency: "#8794a8",
  dependency: "#f08c00", credits: "#d6549b", order: "#e9c46a", firmware_slot: "#9163e0",
  control_blocked: "#f4b860", control_busy: "#74b3e8", data: "#15aabf", lock: "#b5651d",
  reconfiguration: "#c3a6f5", recovery: "#e03131", other_jobs: "#a9d8c0", unrecorded: "#e3e0d6",
};

/** Hue, saturation and lightness. Slices of one category differ in shade, by name. */
const CATEGORY_COLOURS = {
  matrix: [258, 68, 60], vector: [162, 72, 36], dma: [28, 92, 54], control: [205, 55, 50],
  ioctl: [215, 18, 56], wait: [215, 28, 82], stall: [28, 26, 78], hold: [265, 40, 82],
  tenure: [190, 38, 74], fence: [228, 68, 55], error: [0, 74, 54],
};
const OWNER_HUES = [222, 310, 192, 268, 38, 140];
