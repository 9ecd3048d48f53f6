// Draws rows of slices and counters. A frame costs by the pixel, however many slices are in view.

const FONT = getComputedStyle(document.documentElement).fontFamily;
const ROW_HEIGHT = 20;
const COUNTER_HEIGHT = 30;
const THINNEST = 2; // Slices narrower than this many pixels are drawn together, as a density.

const ownerHues = new Map();
const paints = new Map();

/** The fill and the text colour of a slice. */
function paintOf(row, at) {
  const category = data.strings[row.category[at]];
  const subject = data.subjects[row.subject[at]];
  const owned = category === "job" || category === "queued";
  const key = `${category} ${owned ? subject?.owner : row.name[at]}`;
  if (!paints.has(key)) {
    let [hue, saturation, light] = CATEGORY_COLOURS[category] ?? CATEGORY_COLOURS.control;
    if (owned) {
      const owner = subject?.owner;
      const next = OWNER_HUES[ownerHues.size % OWNER_HUES.length];
      if (!ownerHues.has(owner)) ownerHues.set(owner, next);
      [hue, saturation, light] = [ownerHues.get(owner), 66, category === "job" ? 52 : 82];
    } else if (["matrix", "vector", "dma", "control"].includes(category)) {
      const letters = [...data.strings[row.name[at]]];
      const hash = letters.reduce((sum, letter) => (sum * 31 + letter.charCodeAt()) % 97, 0);
      hue += (hash % 5) * 7 - 14;
      light += (hash % 3) * 4 - 2;
    }
    paints.set(key, [`hsl(${hue} ${saturation}% ${light}%)`, light > 70 ? "#283244" : "#fff"]);
  }
  return paints.get(key);
}

/** Adds absolute times, and running totals from which any stretch of the row can be summed. */
function unpackRow(row) {
  const count = row.gap.length;
  const error = data.strings.indexOf("error");
  Object.assign(row, {
    start: new Float64Array(count), end: new Float64Array(count), paint: new Array(count),
    busy: new Float64Array(count + 1), errors: new Uint32Array(count + 1),
  });
  for (let at = 0, time = 0; at < count; at++) {
    row.start[at] = time += row.gap[at];
    row.end[at] = time += row.length[at];
    row.busy[at + 1] = row.busy[at] + row.length[at];
    row.errors[at + 1] = row.errors[at] + (row.category[at] === error);
    row.paint[at] = paintOf(row, at);
  }
}

class Painter {
  /** `view` maps time to pixels. Slices whose subject is not in `lit`, if given, are dimmed. */
  constructor(context, view, theme, lit) {
    Object.assign(this, { context, view, theme, lit });
  }

  row(row, top) {
    const { context, view } = this;
    const { start, end, busy, errors, length } = row;
    const thin = THINNEST * view.scale;
    context.font = `11px ${FONT}`;
    for (let at = lowerBound(end, view.start); at < start.length && start[at] <= view.end; ) {
      const x = view.x(start[at]);
      const strength = !this.lit || this.lit.has(row.subject[at]) ? 1 : 0.45;
      context.globalAlpha = strength;
      context.fillStyle = row.paint[at][0];
      if (length[at] >= thin) {
        this.slice(row, at++, top);
        continue;
      }
      const column = Math.floor(x);
      let next = lowerBound(start, view.time(column + (length[at] ? 1 : 3)), at + 1);
      if (next - 1 > at && length[next - 1] >= thin) next--;
      if (errors[next] > errors[at]) {
        context.globalAlpha = 1;
        context.fillStyle = CAUSE_COLOURS.recovery;
      } else if (length[at]) {
        context.globalAlpha *= Math.min(1, 0.4 + (busy[next] - busy[at]) / view.scale);
      }
      const width = Math.max(1, Math.round(view.x(end[next - 1]) - column));
      if (length[at]) context.fillRect(column, top + 2, width, ROW_HEIGHT - 4);
      else this.diamond(x, top + ROW_HEIGHT / 2);
      at = next;
    }
    context.globalAlpha = 1;
  }

  slice(row, at, top) {
    const { context, view } = this;
    const left = Math.max(view.x(row.start[at]), view.left - 4);
    const width = Math.min(view.x(row.end[at]), view.right + 4) - left;
    if (width < 12) {
      context.fillRect(left, top + 2, width - (width > 3 ? 0.6 : 0), ROW_HEIGHT - 4);
      return;
    }
    context.beginPath();
    context.roundRect(left, top + 2, width - 0.8, ROW_HEIGHT - 4, 2.5);
    context.fill();
    if (width < 26) return;
    const [name, detail] = [row.name[at], row.detail[at]].map((text) => data.strings[text]);
    const x = Math.max(left, view.left) + 4;
    const room = left + width - x - 3;
    const text = [detail && `${name} · ${detail}`, name].find((t) => t && this.fits(t, room));
    context.fillStyle = context.globalAlpha < 1 ? this.theme.ink : row.paint[at][1];
    context.fillText(text ?? (room > 40 ? this.shorten(name, room) : ""), x, top + ROW_HEIGHT / 2);
  }

  diamond(x, y) {
    const { context } = this;
    context.beginPath();
    for (const [dx, dy] of [[0, -5], [4, 0], [0, 5], [-4, 0]]) context.lineTo(x + dx, y + dy);
    context.fill();
  }

  /** Each column shows the highest value in it. */
  counter(track, top) {
    const { context, view } = this;
    const { times, values } = track;
    const base = top + COUNTER_HEIGHT - 3;
    const size = (COUNTER_HEIGHT - 7) / (track.peak || 1);
    context.beginPath();
    context.moveTo(view.left, base);
    let at = lowerBound(times, view.start);
    for (let x = view.left; x < view.right; x++) {
      let value = values[at - 1] ?? 0;
      const limit = view.time(x + 1);
      while (times[at] < limit) value = Math.max(value, values[at++]);
      context.lineTo(x, base - value * size);
      context.lineTo(x + 1, base - value * size);
    }
    context.lineTo(view.right, base);
    context.fillStyle = track.unit === "B/s" ? "#f0913a" : this.theme.accent;
    context.globalAlpha = 0.38;
    context.fill();
    context.globalAlpha = 1;
  }

  arrow([x0, y0], [x1, y1]) {
    const { context, view } = this;
    [x0, x1] = [x0, x1].map((x) => Math.min(Math.max(x, view.left - 2000), view.right + 2000));
    const reach = Math.min(60, 18 + Math.abs(x1 - x0) / 3);
    const lift = y0 === y1 ? 16 : 0;
    context.strokeStyle = context.fillStyle = this.theme.ink;
    context.lineWidth = 1.4;
    context.beginPath();
    context.moveTo(x0, y0);
    context.bezierCurveTo(x0 + reach, y0 - lift, x1 - reach - 6, y1 - lift, x1 - 6, y1);
    context.stroke();
    context.beginPath();
    context.arc(x0, y0, 2.5, 0, 2 * Math.PI);
    context.moveTo(x1, y1);
    context.lineTo(x1 - 7, y1 - 4);
    context.lineTo(x1 - 7, y1 + 4);
    context.fill();
  }

  fits(text, room) {
    return text.length * 3 < room && this.context.measureText(text).width <= room;
  }

  shorten(text, room) {
    if (this.fits(text, room)) return text;
    let count = Math.min(text.length, Math.floor(room / 5));
    while (count > 0 && !this.fits(`${text.slice(0, count)}…`, room)) count--;
    return count ? `${text.slice(0, count)}…` : "";
  }
}
