// Hands what is dropped to the verifier, and shows its answer. Whatever comes from a file is put in as text.
// @ts-check

/**
 * @typedef {[label: string, text: string][]} Rows
 * @typedef {{depth: number, event: number | null, title: string, detail: string, is_agent: boolean, broken: string[]}} Line
 * @typedef {{rule: string, meaning: string, message: string, count: number, events: number[], is_stated: boolean}} Breach
 * @typedef {{id: string, rows: Rows, verdict: "pass" | "fail" | "unknown", findings: Breach[], more_findings: number,
 *   unknown: string[], tree: Line[], more_nodes: number}} Goal
 * @typedef {{outcome: "verified" | "refused" | "unable", headline: string, kind?: string, rows?: Rows, is_provisional?: boolean,
 *   is_unchecked_in_part?: boolean, goals?: Goal[], report?: string | null}} Answer
 * @typedef {{name: string, file: File}} Dropped
 */

/** A browser gives the verifier 4 GiB, and it needs several times a file's size. */
const BYTES = 512 << 20;
const FILES = 1024;
const KEYS_BYTES = 1 << 20;
/** Deeper nodes are not indented further. */
const INDENTS = 14;

/** What "Verified" means for each kind of file. */
const MEANINGS = new Map([
  ["extract", "The files are those that the ledger issued, and no event was changed, added or removed after a witness had seen it."],
  ["export", "No event was changed, added or removed after a witness had seen it."],
  ["proof", "A witness had seen this one event by the time below. A proof holds only the event's fingerprint, and not what it says."],
  ["alarm", "The ledger signed two things that cannot both be true. Do not rely on its record until that is explained."],
  ["broken-promise", "The ledger signed for an event, and the witnesses did not get it as promised. Do not rely on its record until that is explained."],
  ["acknowledgements", "The ledger promised to have these events witnessed. This page cannot ask a witness whether it did."],
]);
/** What such a file proves counts against the ledger. */
const ACCUSATIONS = ["alarm", "broken-promise"];
const VERDICTS = { pass: "No rule is broken", fail: "A rule is broken", unknown: "No rule is shown to be broken, and some cannot be judged" };

const byId = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const result = byId("result");
const [policy, producers] = /** @type {HTMLTextAreaElement[]} */ (["policy", "producers"].map(byId));
/** @type {Dropped[]} */
let dropped = [];
/** @type {Worker | undefined} */
let worker;

async function compile() {
  const packed = Uint8Array.from(atob(byId("program").textContent ?? ""), (character) => character.charCodeAt(0));
  const unpacked = new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip")));
  return WebAssembly.compile(await unpacked.arrayBuffer());
}

const compiled = compile();

/**
 * @param {string} tag Its name, and then any classes, with points between.
 * @param {(Node | string | false | undefined | null)[]} children
 */
function make(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  element.append(...children.flatMap((child) => child || []));
  return element;
}

const sentence = (/** @type {string} */ text) => `${text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase())}.`;
const more = (/** @type {number} */ count, /** @type {string} */ what) => count > 0 && make("p.quiet", `And ${count.toLocaleString("en")} more ${what}.`);

/** @param {Rows} rows */
function table(rows) {
  const isLoud = (/** @type {[string, string]} */ [label, text]) => /^(DIFFERS|NOT .*|Senders|Remark)$/.test(label) || text.includes("NOT ");
  return make("dl", ...rows.flatMap((row) => [make("dt", row[0]), make(isLoud(row) ? "dd.loud" : "dd", row[1])]));
}

/** @param {Breach} breach */
function finding({ rule, meaning, message, count, events, is_stated }) {
  const where = `${rule}${events.map((index) => ` · #${index}`).join("")}${count > 1 ? ` · ${count} times` : ""}`;
  const stated = is_stated && make("span.tag", "stated by the ledger, not proven");
  return make("li", make("b", meaning), " ", stated, make("p", message), make("p.quiet", where));
}

/** @param {Line} line */
function node({ depth, event, title, detail, is_agent, broken }) {
  const notes = [event === null ? "" : `#${event}`, detail, depth > INDENTS ? `at depth ${depth}` : ""].filter(Boolean).join(" · ");
  const item = make("li", make(is_agent ? "bdi.agent" : "bdi", title), " ", make("span.quiet", notes), ...broken.map((rule) => make("span.tag", rule)));
  item.style.setProperty("--depth", String(Math.min(depth, INDENTS)));
  return item;
}

/** @param {Goal} goal */
function section({ id, rows, verdict, findings, more_findings, unknown, tree, more_nodes }) {
  return make(
    "section.card.goal",
    make("h2", "Goal ", make("bdi", id)),
    rows.length > 0 && table(rows),
    make("h3", "Findings, as worked out here"),
    make(`p.verdict.${verdict}`, `${VERDICTS[verdict]}.`),
    make("ul.findings", ...findings.map(finding)),
    more(more_findings, "findings"),
    unknown.length > 0 && make("details", make("summary", "What cannot be judged"), make("ul", ...unknown.map((why) => make("li", why)))),
    make("h3", "Who handed what to whom"),
    make("ul.tree", ...tree.map(node)),
    more(more_nodes, "nodes, which are not shown"),
  );
}

/** @param {string} html */
function reportAsWorkedOut(html) {
  const frame = document.createElement("iframe");
  frame.setAttribute("sandbox", "");
  [frame.title, frame.srcdoc] = ["The report", html];
  return make("details.card", make("summary", "The report, as worked out here from the evidence"), frame);
}

/** @param {Answer} answer */
function show({ outcome, headline, kind = "", rows = [], is_provisional, is_unchecked_in_part, goals = [], report }) {
  const isVerified = outcome === "verified";
  const tone = !isVerified ? outcome : ACCUSATIONS.includes(kind) ? "refused" : is_provisional || is_unchecked_in_part ? "unable" : "verified";
  const title = { verified: "Verified", refused: "REFUSED", unable: "Not checked" }[outcome];
  const meanings = {
    verified: is_provisional ? "The ledger signed this. No witness vouches for it." : MEANINGS.get(kind),
    refused: kind ? "The file is intact, but its producers do not vouch for all of it." : "Do not rely on this file. Ask whoever sent it for the original.",
    unable: "This says nothing about whether the file is genuine.",
  };
  const accept = !kind && is_provisional && make("button", "Check it on the ledger's word alone");
  if (accept) accept.addEventListener("click", () => check(true));
  const names = dropped.length === 1 ? dropped[0].name : `${dropped.length} files`;
  const banner = make(
    `section.banner.${tone}`,
    make("p.quiet", make("bdi", names)),
    make("h2", title),
    make("p.headline", sentence(headline)),
    make("p", meanings[outcome]),
    is_unchecked_in_part && make("p.loud", "Not every file that you were sent could be checked. Read the report at the end of this page."),
    isVerified && goals.some(({ verdict }) => verdict === "fail") && make("p.loud", "The record shows that a rule was broken. The findings are below."),
    isVerified && goals.length > 0 && make("p", "That does not show that the agents reported the truth, or all that they did."),
    accept,
  );
  result.dataset.outcome = outcome;
  result.replaceChildren(banner, ...(rows.length > 0 ? [make("section.card", make("h2", "What is proven, by whom and as of when"), table(rows))] : []));
  result.append(...goals.map(section), ...(report ? [reportAsWorkedOut(report)] : []));
  result.focus();
}

const unable = (/** @type {string} */ headline) => show({ outcome: "unable", headline });

function check(accepts_provisional = false) {
  worker?.terminate();
  if (dropped.length === 0) return;
  if (!policy.value.trim()) return unable("first say whose keys you trust, with a policy file from the witness");
  if (dropped.length > FILES) return unable(`that is past the limit of ${FILES} files; give the extract's own folder`);
  if (dropped.reduce((sum, { file }) => sum + file.size, 0) > BYTES) return unable("it is past this page's limit of 512 MiB; use the command line");
  delete result.dataset.outcome;
  result.replaceChildren(make("section.banner", make("h2", "Checking…")));
  const script = URL.createObjectURL(new Blob([byId("worker").textContent ?? ""], { type: "text/javascript" }));
  const own = (worker = new Worker(script));
  const finish = (/** @type {() => void} */ then) => {
    own.terminate();
    URL.revokeObjectURL(script);
    then();
  };
  own.addEventListener("message", ({ data }) => finish(() => show(data)));
  const fail = () => finish(() => unable("the browser could not read the file, or ran out of memory; try again, or use the command line"));
  own.addEventListener("error", (event) => {
    event.preventDefault();
    fail();
  });
  const names = dropped.map(({ name }) => name);
  const request = { policy: policy.value, producers: producers.value, now: Math.floor(Date.now() / 1000), accepts_provisional, names };
  const files = dropped.map(({ file }) => file);
  compiled.then((program) => own.postMessage({ program, request, files }), fail);
}

/**
 * Adds the files in `entry` to `found`, until there are too many.
 * @param {FileSystemEntry} entry
 * @param {Dropped[]} found
 */
async function gather(entry, found) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => /** @type {FileSystemFileEntry} */ (entry).file(resolve, reject));
    return void found.push({ name: entry.fullPath.slice(1), file });
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  for (;;) {
    /** @type {FileSystemEntry[]} */
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (entries.length === 0 || found.length > FILES) return;
    for (const inner of entries) await gather(inner, found);
  }
}

/** @param {DataTransfer} transfer */
async function take({ items, files }) {
  const entries = [...items].flatMap((item) => item.webkitGetAsEntry() ?? []);
  /** @type {Dropped[]} */
  const found = [];
  if (entries.some((entry) => entry.isDirectory)) for (const entry of entries) await gather(entry, found);
  else found.push(...[...files].map((file) => ({ name: file.name, file })));
  dropped = found;
  check();
}

function showTrust() {
  const witnesses = [...policy.value.matchAll(/^witness\s+\S+\s+([^+\s]+)\+(\w+)/gm)].map(([, name, id]) => `${name} (key ${id})`);
  const words = witnesses.length > 0 ? `This page trusts ${witnesses.join(" and ")}` : "This page trusts no witness";
  byId("trusted").textContent = policy.value.trim() ? words : "No keys are chosen yet";
  if (!policy.value.trim()) byId("keys").setAttribute("open", "");
  const keys = producers.value.split("\n").filter((line) => /^\s*[^#\s]/.test(line)).length;
  byId("listed").textContent = keys > 0 ? `Signatures are required, by the producers' keys below (${keys})` : "No producers' keys are chosen, so no signature is required";
}

// A witness puts its policy in the place of this mark.
if (policy.value === "@POLICY@") policy.value = "";
for (const id of ["file", "folder"]) {
  const input = /** @type {HTMLInputElement} */ (byId(id));
  input.addEventListener("change", () => {
    dropped = [...(input.files ?? [])].map((file) => ({ name: file.webkitRelativePath || file.name, file }));
    input.value = "";
    check();
  });
}
for (const keys of [policy, producers]) {
  byId(`${keys.id}-file`).addEventListener("change", async ({ target }) => {
    const file = /** @type {HTMLInputElement} */ (target).files?.[0];
    if (!file) return;
    keys.value = await file.slice(0, KEYS_BYTES).text();
    keys.dispatchEvent(new Event("input"));
  });
  // An answer under other keys must not stay on the page.
  keys.addEventListener("input", () => {
    showTrust();
    if (document.activeElement !== keys) return check();
    worker?.terminate();
    delete result.dataset.outcome;
    result.replaceChildren();
  });
  keys.addEventListener("change", () => check());
}
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  if (event.dataTransfer) take(event.dataTransfer).catch(() => unable("the browser could not read that folder"));
});
showTrust();
