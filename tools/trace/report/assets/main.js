// Joins the parts. The selection is kept in the address, so a link can point at a job.

const timeline = new Timeline((number) => select(number, false));
const why = new WhyPanel(timeline);

function select(number, reveal) {
  timeline.select(number, reveal);
  why.show(number);
  if (number >= 0 || location.hash) location.replace(addressOf(number));
}

/** `12` is a job and `4:12` a fence. */
function find(text) {
  const [id] = text.match(/\d+(:\d+)?/) ?? [""];
  const name = `${id.includes(":") ? "fence" : "job"} ${id}`;
  return data.subjects.findIndex((subject) => subject.name === name);
}

function followAddress() {
  const number = find(location.hash);
  if (data.subjects[number]?.name !== data.subjects[timeline.selected]?.name) select(number, true);
}

const KEYS = {
  w: () => timeline.zoom(0.5),
  s: () => timeline.zoom(2),
  a: () => timeline.pan(-120),
  d: () => timeline.pan(120),
  f: () => timeline.showSelection(),
  0: () => timeline.showAll(),
  escape: () => select(-1, false),
};
Object.assign(KEYS, { "+": KEYS.w, "-": KEYS.s, arrowleft: KEYS.a, arrowright: KEYS.d });

byId("zoom-in").onclick = KEYS.w;
byId("zoom-out").onclick = KEYS.s;
byId("zoom-all").onclick = KEYS[0];
byId("zoom-selection").onclick = KEYS.f;
byId("find").onchange = ({ target }) => {
  const number = find(target.value);
  target.ariaInvalid = number < 0 && target.value ? "true" : null;
  if (number >= 0) select(number, true);
};
addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  if (!modified && event.target !== byId("find")) KEYS[event.key.toLowerCase()]?.();
});
addEventListener("hashchange", followAddress);

showSummary(data.summary);
why.show(-1);
followAddress();
