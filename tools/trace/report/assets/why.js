// The side panel: why the selected job or fence ended when it did.

const MOST_LINKS = 12;

const addressOf = (number) => `#${data.subjects[number]?.name.replace(" ", "=") ?? "all"}`;
const dot = (colour) => element("span", { className: "dot", style: { background: colour } });

/** A bar of `[share, colour, title]` pieces. */
function bar(pieces) {
  const piece = ([share, background, title]) =>
    element("div", { title, style: { width: `${share * 100}%`, background } });
  return element("div", { className: "bar" }, pieces.map(piece));
}

class WhyPanel {
  constructor(timeline) {
    this.timeline = timeline;
  }

  show(number) {
    const parts = number < 0 ? this.welcome() : this.explain(number);
    byId("why").replaceChildren(element("h2", null, "Why"), ...parts.flat().filter(Boolean));
  }

  link(number, text = data.subjects[number].name) {
    return element("a", { href: addressOf(number) }, text);
  }

  welcome() {
    const line = (number) => {
      const [start, end] = this.timeline.lifeOf(number);
      const owner = element("small", null, data.strings[data.subjects[number].owner]);
      const cells = [[this.link(number), " ", owner], duration(end - start)];
      return element("tr", null, cells.map((cell) => element("td", null, cell)));
    };
    return [
      element("h3", null, "Click a job or a fence"),
      element("p", null, "to see what it waited for, and where its time went."),
      data.slowest.length > 0 && [
        element("p", { className: "soft" }, "Failed or slowest:"),
        element("table", null, data.slowest.map(line)),
      ],
      element("p", { className: "soft" },
        "Scroll to zoom and drag to pan, or use W, A, S and D. ",
        "Double-click a slice to zoom to it. Click a heading to fold it."),
    ];
  }

  explain(number) {
    const subject = data.subjects[number];
    const job = data.subjects[subject.job] ?? subject;
    const { arrows } = this.timeline;
    const own = [number, subject.job, subject.fence];
    const others = (near, far) =>
      arrows.filter((a) => own.includes(a[near]) && !own.includes(a[far])).map((a) => a[far]);
    return [
      element("h3", null, subject.headline.replace(/(\d) ([mun]?s)\b/g, "$1\u00a0$2")),
      job.steps?.length > 0 && this.steps(job.steps),
      subject.remarks.map((remark) => element("p", { className: "remark" }, remark)),
      this.list("Job: ", subject.job >= 0 ? [subject.job] : []),
      this.list("Signals ", subject.fence >= 0 ? [subject.fence] : []),
      this.list("Depends on ", others(1, 0)),
      this.list("Needed by ", others(0, 1)),
    ];
  }

  steps(steps) {
    const total = steps.reduce((sum, step) => sum + step[1], 0);
    const colour = (cause) => CAUSE_COLOURS[data.strings[cause]] ?? CAUSE_COLOURS.unrecorded;
    const line = (className, what, time) => {
      const cells = [what, duration(time), percent(time / total)];
      return element("tr", { className }, cells.map((cell) => element("td", null, cell)));
    };
    const lines = steps.flatMap(([, time, layer, cause, text, blocker, parts]) => {
      const words = blocker < 0 ? data.strings[text] : this.link(blocker, data.strings[text]);
      const what = [dot(colour(cause)), words, " ", element("small", null, data.strings[layer])];
      const details = parts.map(([took, part]) => line("part", data.strings[part], took));
      return [line("", what, time), ...details];
    });
    const pieces = steps.map((step) => [step[1] / total, colour(step[3]), data.strings[step[4]]]);
    return [bar(pieces), element("table", null, lines)];
  }

  list(title, numbers) {
    const links = numbers.slice(0, MOST_LINKS).flatMap((n, at) => [at ? ", " : "", this.link(n)]);
    const more = numbers.length > MOST_LINKS ? " and more" : "";
    return numbers.length > 0 && element("p", { className: "remark" }, title, links, more);
  }
}
