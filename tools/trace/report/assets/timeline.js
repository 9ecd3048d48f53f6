// The timeline: its layout, zoom, and what a pointer is on. Only the lanes in view are drawn.

const AXIS_HEIGHT = 24;
const GROUP_HEIGHT = 19;
const MOST_ARROWS = 200;

/** The window of time that lies between two columns of the canvas. */
class View {
  start = 0; end = 1; left = 0; right = 1;

  get scale() { return (this.end - this.start) / (this.right - this.left); }
  x(time) { return this.left + (time - this.start) / this.scale; }
  time(x) { return this.start + (x - this.left) * this.scale; }
}

class Timeline {
  view = new View();
  selected = -1;
  arrows = [];
  lit = null;

  constructor(onPick) {
    Object.assign(this, { onPick, canvas: byId("canvas"), scroller: byId("scroller") });
    data.rows.forEach(unpackRow);
    this.limits = data.rows.reduce(
      ([low, high], row) => [Math.min(low, row.start[0]), Math.max(high, row.end.at(-1))],
      data.window,
    );
    this.links = data.subjects.map(() => ({ before: [], after: [] }));
    for (const [source, target] of data.arrows) {
      this.links[target].before.push(source);
      this.links[source].after.push(target);
    }
    this.layOut();
    this.showAll();
    this.listen();
  }

  /** Gives each track and row a `top`. The rows of a folded group get that of its heading. */
  layOut() {
    this.lanes = [];
    let top = AXIS_HEIGHT;
    const place = (track, depth, foldedAt) => {
      let height = track.children ? GROUP_HEIGHT : COUNTER_HEIGHT;
      if (track.rows) height = track.rows.length * ROW_HEIGHT;
      Object.assign(track, { top: foldedAt ?? top, depth, height });
      track.folded ??= depth === 1 && track.name === "Stalls";
      track.peak ??= track.values?.reduce((a, b) => Math.max(a, b), 0);
      track.rows?.forEach((row, at) => (data.rows[row].top = foldedAt ?? top + at * ROW_HEIGHT));
      if (foldedAt === undefined) {
        this.lanes.push(track);
        top += height;
      }
      const inner = foldedAt ?? (track.folded ? track.top : undefined);
      track.children?.forEach((child) => place(child, depth + 1, inner));
    };
    data.tracks.forEach((track) => place(track, 0));
    this.height = Math.max(top + 6, 440);
    this.resize();
  }

  resize() {
    const { canvas, scroller, view } = this;
    const height = Math.min(this.height, parseInt(getComputedStyle(scroller).maxHeight));
    canvas.style.height = `${height}px`;
    byId("spacer").style.height = `${this.height - height}px`;
    canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    view.left = Math.round(Math.min(190, canvas.clientWidth / 3));
    view.right = Math.max(view.left + 1, canvas.clientWidth);
    const style = getComputedStyle(canvas);
    const names = ["card", "band", "line", "grid", "ink", "soft", "accent", "wash"];
    this.theme = Object.fromEntries(names.map((key) => [key, style.getPropertyValue(`--${key}`)]));
    this.redraw();
  }

  show(start, end) {
    const margin = (this.limits[1] - this.limits[0]) * 0.02 + 1000;
    const [low, high] = [this.limits[0] - margin, this.limits[1] + margin];
    const span = Math.min(Math.max(end - start, 1000, high * 1e-12), high - low);
    this.view.start = Math.min(Math.max(start, low), high - span);
    this.view.end = this.view.start + span;
    this.redraw();
  }

  showAround(start, end, margin) {
    const extra = (end - start || (this.view.end - this.view.start) / 2) * margin;
    this.show(start - extra, end + extra);
  }

  showAll() { this.showAround(...data.window, 0.01); }

  showSelection() {
    if (this.selected >= 0) this.showAround(...this.lifeOf(this.selected), 0.1);
  }

  zoom(factor, about = (this.view.start + this.view.end) / 2) {
    const { start, end } = this.view;
    factor = Math.max(factor, 1000 / (end - start));
    this.show(about - (about - start) * factor, about + (end - about) * factor);
  }

  pan(pixels) {
    const shift = pixels * this.view.scale;
    this.show(this.view.start + shift, this.view.end + shift);
  }

  lifeOf(number) {
    const subject = data.subjects[number];
    const steps = (data.subjects[subject.job] ?? subject).steps;
    const [row, at] = [data.rows[subject.at[0]], subject.at[1]];
    if (!steps?.length) return [row.start[at], row.end[at]];
    return [steps[0][0], steps.at(-1)[0] + steps.at(-1)[1]];
  }

  /** Finds a subject's arrows: through arrays and timeline points, but not along a timeline. */
  select(number, reveal) {
    const timelineOf = (other) => data.subjects[other].name.split(":")[0];
    Object.assign(this, { selected: number, arrows: [], lit: null });
    const subject = data.subjects[number];
    if (subject) {
      const pair = subject.steps ? [number, subject.fence] : [subject.job, number];
      const finished = data.subjects[pair[0]]?.fence === pair[1] && pair[1] >= 0;
      const roots = finished ? pair : [number];
      if (finished) this.arrows.push(pair);
      for (const way of ["before", "after"]) {
        const met = new Set(roots);
        for (const from of met) {
          if (data.subjects[from].steps && !roots.includes(from)) continue;
          for (const to of this.links[from][way].slice(0, MOST_ARROWS - met.size)) {
            if (from !== number && timelineOf(from) === timelineOf(to)) continue;
            this.arrows.push(way === "after" ? [from, to] : [to, from]);
            met.add(to);
          }
        }
      }
      const blockers = data.subjects[pair[0]]?.steps.map((step) => step[5]) ?? [];
      this.lit = new Set([number, ...this.arrows.flat(), ...blockers.filter((n) => n >= 0)]);
      if (reveal) this.reveal(number);
    }
    this.redraw();
  }

  reveal(number) {
    const { scroller, view } = this;
    const [start, end] = this.lifeOf(number);
    if (end < view.start || start > view.end || end - start < 4 * view.scale) this.showSelection();
    const y = data.rows[data.subjects[number].at[0]].top - scroller.scrollTop;
    if (y < AXIS_HEIGHT || y > scroller.clientHeight - ROW_HEIGHT) {
      scroller.scrollTop += y - scroller.clientHeight / 2;
    }
  }

  /** Where a subject's slice is on the canvas, at `share` of its length. */
  pointOf(number, share = 0.5) {
    const [row, at] = [data.rows[data.subjects[number].at[0]], data.subjects[number].at[1]];
    const y = row.top + ROW_HEIGHT / 2 - this.scroller.scrollTop;
    return [this.view.x(row.start[at] + row.length[at] * share), y];
  }

  /** The track at a point, and the slice nearest to it within a few pixels. */
  hit(x, y) {
    const top = y + this.scroller.scrollTop;
    const track = y > AXIS_HEIGHT && this.lanes.find((lane) => top < lane.top + lane.height);
    if (!track?.rows || x < this.view.left) return { track };
    const row = data.rows[track.rows[Math.floor((top - track.top) / ROW_HEIGHT)]];
    const time = this.view.time(x);
    const away = (at) => Math.max(row.start[at] - time, time - row.end[at], 0);
    const next = lowerBound(row.end, time);
    const near = [next, next - 1].filter((at) => away(at) <= 5 * this.view.scale);
    return near.length ? { track, row, at: near.sort((a, b) => away(a) - away(b))[0] } : { track };
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = undefined;
      this.draw();
    });
  }

  draw() {
    const { canvas, view, theme } = this;
    const context = canvas.getContext("2d");
    const painter = new Painter(context, view, theme, this.lit);
    const [height, scroll] = [canvas.clientHeight, this.scroller.scrollTop];
    const inView = (top, size) => top + size > scroll && top < scroll + height;
    const lanes = this.lanes.filter((lane) => inView(lane.top, lane.height));
    const fill = (colour, ...box) => {
      context.fillStyle = colour;
      context.fillRect(...box);
    };
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.textBaseline = "middle";
    fill(theme.card, 0, 0, view.right, height);
    const ticks = this.ticks();
    for (const [x] of ticks) fill(theme.grid, x, 0, 1, height);
    for (const lane of lanes) {
      if (lane.children) fill(theme.band, 0, lane.top - scroll, view.right, lane.height);
    }
    if (this.selected >= 0) {
      const life = this.lifeOf(this.selected);
      const [left, right] = life.map((time) => Math.min(Math.max(view.x(time), 0), view.right));
      fill(theme.wash, left, 0, right - left, height);
    }
    for (const lane of lanes) {
      if (lane.times) painter.counter(lane, lane.top - scroll);
      for (const row of lane.rows?.map((number) => data.rows[number]) ?? []) {
        if (inView(row.top, ROW_HEIGHT)) painter.row(row, row.top - scroll);
      }
    }
    this.drawSelection(painter);
    fill(theme.card, 0, 0, view.left, height);
    for (const lane of lanes) {
      if (lane.children) fill(theme.band, 0, lane.top - scroll, view.left, lane.height);
      if (!lane.depth) fill(theme.line, 0, lane.top - scroll, view.right, 1);
      this.drawName(painter, lane, lane.top - scroll);
    }
    fill(theme.line, view.left - 1, 0, 1, height);
    fill(theme.card, 0, 0, view.right, AXIS_HEIGHT);
    fill(theme.line, 0, AXIS_HEIGHT, view.right, 1);
    context.font = `11px ${FONT}`;
    for (const [x, label] of ticks) {
      fill(theme.line, x, 6, 1, AXIS_HEIGHT - 6);
      context.fillStyle = theme.soft;
      if (painter.fits(label, view.right - x - 4)) context.fillText(label, x + 4, AXIS_HEIGHT / 2);
    }
    byId("view").value = `${duration(view.end - view.start)} in view`;
  }

  drawSelection(painter) {
    if (this.selected < 0) return;
    const { context, view } = painter;
    const [[left, y], [right]] = [0, 1].map((share) => this.pointOf(this.selected, share));
    const [from, to] = [Math.max(left, 0), Math.min(right, view.right + 9)];
    const pad = right - left < 4 ? 5 : 0;
    context.strokeStyle = this.theme.ink;
    context.lineWidth = 1.5;
    if (to >= from) context.strokeRect(from - pad, y - 9, to - from + 2 * pad, 18);
    for (const [source, target] of this.arrows) {
      painter.arrow(this.pointOf(source, 1), this.pointOf(target, 0));
    }
  }

  drawName(painter, lane, top) {
    const { context, view, theme } = painter;
    const x = 10 + Math.min(lane.depth, 1) * 10 + (lane.children ? 0 : 11);
    const y = top + (lane.rows ? ROW_HEIGHT : lane.height) / 2 + 0.5;
    const name = lane.children ? `${lane.folded ? "▸" : "▾"} ${lane.name}` : lane.name;
    context.font = `${lane.children ? "600 " : ""}${lane.depth ? 11 : 12}px ${FONT}`;
    context.fillStyle = (lane.children && lane.depth) || lane.times ? theme.soft : theme.ink;
    const peak = lane.times ? `, ≤ ${lane.unit === "B/s" ? rate(lane.peak) : lane.peak}` : "";
    context.fillText(painter.shorten(name + peak, view.left - x - 6), x, y);
  }

  ticks() {
    const { view } = this;
    const least = 110 * view.scale;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].find((digit) => digit * power >= least) * power;
    const first = Math.ceil(view.start / step);
    return Array.from({ length: Math.floor(view.end / step) - first + 1 }, (_, at) => {
      const time = (first + at) * step;
      return [Math.round(view.x(time)), moment(time, step, view.end)];
    });
  }

  tip(event) {
    const { track, row, at } = this.hit(event.offsetX, event.offsetY);
    const tip = byId("tip");
    let lines = track && event.offsetX < this.view.left ? [track.name] : [];
    if (row) {
      const when = moment(row.start[at], this.view.scale);
      lines = [
        data.strings[row.name[at]], data.strings[row.detail[at]],
        row.length[at] ? `${duration(row.length[at])} from ${when}` : `at ${when}`,
      ];
    } else if (track?.times && !lines.length) {
      const value = track.values[lowerBound(track.times, this.view.time(event.offsetX)) - 1] ?? 0;
      lines = [`${track.name}: ${track.unit === "B/s" ? rate(value) : value}`];
    }
    tip.replaceChildren(...lines.filter(Boolean).map((line) => element("div", null, line)));
    tip.hidden = !lines.length;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
    this.canvas.style.cursor = row || track?.children ? "pointer" : "grab";
  }

  click(event) {
    const { track, row, at } = this.hit(event.offsetX, event.offsetY);
    if (track?.children) {
      track.folded = !track.folded;
      this.layOut();
    } else {
      this.onPick(row ? row.subject[at] : -1);
    }
  }

  listen() {
    const { canvas, scroller, view } = this;
    let drag = null;
    canvas.onpointerdown = (event) => {
      drag = event.button ? null : { x: event.clientX, y: event.clientY, moved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!drag) return this.tip(event);
      const [dx, dy] = [drag.x - event.clientX, drag.y - event.clientY];
      if (!drag.moved && Math.hypot(dx, dy) < 4) return;
      drag = { x: event.clientX, y: event.clientY, moved: true };
      byId("tip").hidden = true;
      scroller.scrollTop += dy;
      this.pan(dx);
    };
    canvas.onpointerup = (event) => {
      if (drag && !drag.moved) this.click(event);
      drag = null;
    };
    canvas.onpointercancel = () => (drag = null);
    canvas.onpointerleave = () => (byId("tip").hidden = true);
    canvas.ondblclick = (event) => {
      const { row, at } = this.hit(event.offsetX, event.offsetY);
      if (row) this.showAround(row.start[at], row.end[at], 0.25);
    };
    const wheel = (event) => {
      if (event.offsetX < view.left) return; // Over the names it scrolls.
      event.preventDefault();
      const [dx, dy] = [event.deltaX, event.deltaY].map((d) => d * (event.deltaMode ? 30 : 1));
      if (event.shiftKey || Math.abs(dx) > Math.abs(dy)) this.pan(dx || dy);
      else this.zoom(Math.exp(dy * (event.ctrlKey ? 0.01 : 0.002)), view.time(event.offsetX));
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
    scroller.onscroll = () => this.redraw();
    addEventListener("resize", () => this.resize());
    new ResizeObserver(() => view.right !== canvas.clientWidth && this.resize()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.resize();
  }
}
