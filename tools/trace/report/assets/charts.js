// The document of `accelemu trace summary --json`, as figures and charts.

const MOST_BARS = 256;

function showFigures({ window, jobs, memory }) {
  const figures = [
    ["time", duration(window.length_us * US)],
    ["jobs", jobs.total.toLocaleString("en")],
    jobs.incomplete && ["incomplete", jobs.incomplete.toLocaleString("en")],
    jobs.failed && ["failed", jobs.failed.toLocaleString("en")],
    jobs.latency_us && ["median latency", duration(jobs.latency_us.p50 * US)],
    memory.ddr_bytes && ["DDR traffic", rate(memory.mean_gbps * 1e9)],
    memory.scratchpad_peak_bytes && ["scratchpad peak", bytes(memory.scratchpad_peak_bytes)],
  ];
  for (const [name, value] of figures.filter(Boolean)) {
    const pair = [element("dt", null, name), element("dd", null, value)];
    byId("figures").append(element("div", null, pair));
  }
}

/** `rows` are `[name, pieces of the bar, value]`, and `keys` are `[colour, words]`. */
function chart(title, rows, keys = []) {
  if (!rows.length) return;
  const cells = rows.slice(0, MOST_BARS).flatMap(([name, pieces, value]) => [
    element("span", { title: name }, name || " "),
    bar(pieces),
    element("span", { className: "value" }, value),
  ]);
  const legend = keys.map(([colour, words]) => element("span", null, dot(colour), words));
  if (rows.length > MOST_BARS) legend.push(`and ${rows.length - MOST_BARS} more`);
  card(title, element("div", { className: "chart" }, cells),
    element("div", { className: "legend" }, legend));
}

function card(title, ...content) {
  const heading = element("h2", null, title);
  byId("charts").append(element("section", { className: "card" }, heading, ...content));
}

function chartBusy(title, parts, length) {
  const used = new Set();
  const words = (cause) => (cause === "running" ? "busy" : data.causes[cause]);
  const colour = (cause) => CAUSE_COLOURS[cause] ?? CAUSE_COLOURS.unrecorded;
  const rows = Object.entries(parts).map(([name, part]) => {
    const times = Object.entries({ running: part.busy_us, ...part.idle_causes_us });
    const pieces = times.filter(([, time]) => time > 0).map(([cause, time]) => {
      used.add(cause);
      return [time / length, colour(cause), `${words(cause)}: ${duration(time * US)}`];
    });
    return [name, pieces, percent(part.busy_fraction)];
  });
  chart(title, rows, [...used].map((cause) => [colour(cause), words(cause)]));
}

function chartOverlap({ kinds, engines }, length) {
  const rows = (kinds?.length ? kinds : engines ?? []).map(({ of, time_us: time }) => [
    of.join(" + "), [[time / length, "#7a5ce0", duration(time * US)]], percent(time / length),
  ]);
  chart("Busy at the same time", rows);
}

function chartLatency(owners) {
  const timed = Object.entries(owners).filter(([, owner]) => owner.latency_us);
  const longest = timed.reduce((most, [, owner]) => Math.max(most, owner.latency_us.max), 0);
  const keys = [["#2f49b5", "p50"], ["#5c7cfa", "p90"], ["#9db1fc", "p99"], ["#d3dcfd", "max"]];
  const rows = timed.map(([name, { latency_us: times }]) => {
    const pieces = keys.map(([colour, key], at) => [
      (times[key] - (at ? times[keys[at - 1][1]] : 0)) / longest,
      colour,
      `${key}: ${duration(times[key] * US)}`,
    ]);
    return [name, pieces, `≤ ${duration(times.max * US)}`];
  });
  chart("Latency, from submit to fence", rows, keys);
}

function showSummary(summary) {
  const length = summary.window.length_us || 1;
  showFigures(summary);
  chartBusy("Engines: busy, or why not", summary.engines, length);
  chartOverlap(summary.overlap, length);
  chartBusy("Rings: busy, or why not", summary.rings, length);
  chartLatency(Object.keys(summary.clients).length ? summary.clients : summary.rings);
  chartBusy("Partitions", summary.partitions, length);
  const incidents = summary.incidents.map(
    ({ kind, at_us: at, text }) => `${kind} at ${duration(at * US)}: ${text}`,
  );
  const remarks = [...summary.trace.notes, ...incidents].slice(0, MOST_BARS);
  if (remarks.length) card("Notes", remarks.map((text) => element("p", null, text)));
}
