// Keeps a page up to date by fetching it again and putting in what has changed. It builds no HTML of its own.
// A page is taken out of the window while its reader is not known to have access to it.
// @ts-check

const PAUSE = 700;
/** The ledger gets at least so many times as long as it took to answer, so a large goal is asked for less often. */
const REST = 4;
/** A page that does not change asks so often whether its reader is still signed in. */
const STILL_PAUSE = 3000;
/** A reader who signed in sees a page for so long after the ledger last confirmed that. */
const UNCONFIRMED = 60_000;

/** A request can be answered only once it has been in view, unmoved and unchanged, for so long. */
const READING = 800;
/** These attributes are the reader's or this script's, and not the ledger's. */
const OWN = new Set(["open", "data-unseen"]);

const { body, title } = document;
const isLive = body.hasAttribute("data-live");
/** Whom the page was made for. It is empty if nobody had signed in. */
const viewer = body.dataset.viewer;

/** @type {XMLHttpRequest | undefined} */
let pending;
let timer = 0;
let confirmed = Date.now();
let scrolled = 0;

/**
 * Takes the page out of the window. It is kept aside, so that what was typed is still there if the same reader comes back.
 * @param {string} why
 */
function cover(why) {
  const template = body.querySelector("#cover");
  if (document.body === body && template instanceof HTMLTemplateElement) {
    scrolled = scrollY;
    document.body = document.createElement("body");
    document.body.append(template.content.cloneNode(true));
    document.title = "Counterfoil";
  }
  const status = document.querySelector("[role=status]");
  if (status) status.textContent = why;
}

function uncover() {
  confirmed = Date.now();
  if (document.body === body) return;
  [document.body, document.title] = [body, title];
  answers().forEach(disarm);
  scrollTo(0, scrolled);
}

function coverIfUnconfirmed() {
  if (viewer && document.body === body && Date.now() - confirmed > UNCONFIRMED) cover("Not live: your access cannot be confirmed.");
}

/**
 * Says whether the answer to `request` shows that the reader may still see the page, and covers the page if it shows otherwise.
 * @param {XMLHttpRequest} request
 */
function hasAccess({ status, responseURL, responseXML }) {
  const now = responseXML?.body.dataset.viewer;
  if (responseURL.startsWith(`${location.origin}/sign-in`)) cover("You are signed out.");
  else if (now && now !== viewer) {
    // Another person has signed in, or this one's roles or groups have changed. Nothing that is shown may stay.
    cover("Your access has changed.");
    if (isLive) location.reload();
  } else if (viewer && [403, 404].includes(status)) cover("It is no longer there for you to see.");
  else return status === 200 && now === viewer;
  return false;
}

/**
 * Leaves a request that no longer waits in its place and at its size, without its input, which may have been erased.
 * @param {HTMLElement} card
 */
function retire(card) {
  if (card.inert) return;
  card.style.minHeight = `${card.getBoundingClientRect().height}px`;
  card.querySelector(".contents")?.remove();
  card.inert = true;
}

/**
 * Makes `shown` like `fresh`, and keeps its focus, its selection and what was typed. A part with the same `data-key` is
 * left as it is.
 * @param {Node} shown
 * @param {Node} fresh
 */
function mend(shown, fresh) {
  if (!(shown instanceof Element && fresh instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-key") && shown.getAttribute("data-key") === fresh.getAttribute("data-key")) return;
  for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name) && !OWN.has(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value && !OWN.has(name)) shown.setAttribute(name, value);

  const idOf = (/** @type {Node} */ node) => (node instanceof Element ? node.id : "");
  const named = new Map([...shown.children].filter(idOf).map((child) => [child.id, child]));
  const wanted = new Set([...fresh.children].map(idOf));
  let at = shown.firstChild;
  /** A request that someone else has answered keeps its place, or the next would slide under the pointer. */
  const drop = (/** @type {ChildNode} */ node) => {
    at = node.nextSibling;
    if (node instanceof HTMLElement && node.hasAttribute("data-stays")) retire(node);
    else node.remove();
  };
  for (const child of Array.from(fresh.childNodes)) {
    const kept = named.get(idOf(child));
    while (at && (kept ? at !== kept && !(idOf(at) && wanted.has(idOf(at))) : idOf(at) && !wanted.has(idOf(at)))) drop(at);
    const match = kept ?? (at && !idOf(at) && !idOf(child) && at.nodeName === child.nodeName ? at : undefined);
    if (match === at) at = match.nextSibling;
    else shown.insertBefore(match ?? child, at);
    if (match) mend(match, child);
  }
  while (at) drop(at);
}

/** The forms in which requests are answered. */
const answers = () => [...body.querySelectorAll(".request form")];
/** @type {WeakMap<Element, number>} */
const armings = new WeakMap();
const watcher = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) {
    clearTimeout(armings.get(target));
    target.setAttribute("data-unseen", "");
    if (isIntersecting) armings.set(target, setTimeout(() => document.hidden || target.removeAttribute("data-unseen"), READING));
  }
});

/**
 * Lets `form` take no answer until it has been in view for a while from now on.
 * @param {Element} form
 */
function disarm(form) {
  clearTimeout(armings.get(form));
  form.setAttribute("data-unseen", "");
  // An observer reports at once on what it begins to observe.
  watcher.unobserve(form);
  watcher.observe(form);
}

/**
 * Mends the page, and disarms each form that this has brought in or moved, or whose request has other approvals now.
 * @param {HTMLElement} fresh
 */
function update(fresh) {
  const look = (/** @type {Element} */ form) => `${form.getBoundingClientRect().top} ${form.parentElement?.querySelector(".facts")?.textContent}`;
  const before = new Map(answers().map((form) => [form, look(form)]));
  mend(body, fresh);
  for (const form of answers()) if (before.get(form) !== look(form)) disarm(form);
}

/**
 * Drops a click or a key that was not meant for the request which it has hit. The wait begins anew, so no series of them gets through.
 * @param {MouseEvent | KeyboardEvent} event
 */
function guard(event) {
  const form = event.target instanceof Element && !event.target.matches("textarea, select, option") && event.target.closest(".request form");
  if (!form || (event instanceof KeyboardEvent && !["Enter", " "].includes(event.key))) return;
  if (form.hasAttribute("data-unseen") || (event instanceof KeyboardEvent ? event.repeat : event.detail > 1)) {
    event.preventDefault();
    disarm(form);
  }
}

/**
 * @param {"good" | "bad"} tone
 * @param {string} words
 */
function report(tone, words) {
  const pulse = body.querySelector("#pulse");
  if (!isLive || !pulse || pulse.textContent === words) return;
  pulse.className = `pulse ${tone}`;
  pulse.textContent = words;
}

/**
 * Shows `url`, and goes on doing so.
 * @param {string} url
 * @param {(worked: boolean) => void} [then]
 */
function load(url, then) {
  clearTimeout(timer);
  pending?.abort();
  // Unlike fetch, it parses the page itself, so the policy can forbid every way from text to HTML.
  const request = (pending = new XMLHttpRequest());
  const began = performance.now();
  const keys = [...body.querySelectorAll("[data-key]")].map((part) => part.getAttribute("data-key"));
  request.open("GET", url);
  request.responseType = "document";
  request.timeout = 60_000;
  request.setRequestHeader("Counterfoil-Shown", keys.join(" "));
  request.onload = request.onerror = request.ontimeout = () => {
    const fresh = request.responseXML;
    const worked = hasAccess(request) && fresh?.body.hasAttribute("data-live") === true;
    if (worked && isLive) update(fresh.body);
    if (worked) uncover();
    if (worked) report("good", "Live");
    else report("bad", "Not live: trying again");
    then?.(worked);
    const pause = worked ? Math.max(PAUSE, REST * (performance.now() - began)) : 4 * PAUSE;
    timer = setTimeout(refresh, isLive ? pause : STILL_PAUSE);
  };
  request.send();
}

function refresh() {
  coverIfUnconfirmed();
  // Anyone who is signed in may have the witnesses' page, and it costs the ledger little.
  if (!document.hidden) load(isLive ? location.href : "/witnesses");
}

/** @param {MouseEvent} event */
function follow(event) {
  const link = event.target instanceof Element && event.target.closest("a[data-soft]");
  if (!(link instanceof HTMLAnchorElement) || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const [url, chosen] = [link.href, document.querySelector(".is-chosen .pick")];
  const [opens, closes] = [!link.matches(".fold, .close, .zoom"), link.matches(".close")];
  load(url, (worked) => {
    if (!worked) return location.assign(url);
    if (url !== location.href) history.pushState(null, "", url);
    if (closes && chosen instanceof HTMLElement) chosen.focus();
    const panel = document.querySelector(".panel");
    // On a narrow screen the panel is above the tree. A second Enter on a row goes into its panel.
    if (opens && panel instanceof HTMLElement && (link === chosen || !link.isConnected || getComputedStyle(panel).position === "static")) {
      panel.focus();
    }
  });
}

/** @param {KeyboardEvent} event */
function steer(event) {
  const row = event.target instanceof Element ? event.target.closest("li.row") : null;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  /** @type {(within: Element | Document | null | undefined, selector: string) => HTMLElement | null | undefined} */
  const find = (within, selector) => within?.querySelector(selector);
  /** @type {Record<string, (() => void) | undefined>} */
  const keys = {
    ArrowDown: () => find(row?.nextElementSibling, ".pick")?.focus(),
    ArrowUp: () => find(row?.previousElementSibling, ".pick")?.focus(),
    ArrowLeft: () => find(row, ".fold[aria-expanded=true]")?.click(),
    ArrowRight: () => find(row, ".fold[aria-expanded=false]")?.click(),
    Home: () => find(row?.parentElement?.firstElementChild, ".pick")?.focus(),
    End: () => find(row?.parentElement?.lastElementChild, ".pick")?.focus(),
  };
  if (event.key === "Escape") find(document, ".panel .close")?.click();
  if (!row || !keys[event.key]) return;
  event.preventDefault();
  keys[event.key]?.();
}

for (const zone of document.querySelectorAll("[data-zone]")) {
  if (zone instanceof HTMLInputElement) zone.value ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
}
if (isLive) {
  report("good", "Live");
  document.addEventListener("click", follow);
  document.addEventListener("keydown", steer);
  document.addEventListener("click", guard);
  document.addEventListener("keydown", guard);
  answers().forEach(disarm);
  for (const name of ["submit", "visibilitychange", "resize"]) addEventListener(name, () => answers().forEach(disarm));
  addEventListener("popstate", refresh);
  if (matchMedia("(width > 1100px)").matches) document.querySelector(".is-chosen")?.scrollIntoView({ block: "nearest" });
}
if (isLive || viewer) {
  document.addEventListener("visibilitychange", refresh);
  timer = setTimeout(refresh, isLive ? PAUSE : STILL_PAUSE);
}
if (viewer) {
  // Also while a request hangs.
  setInterval(coverIfUnconfirmed, STILL_PAUSE);
  // The browser may keep the page for its Back button, and would show it without asking the ledger.
  addEventListener("pagehide", ({ persisted }) => {
    if (!persisted) return;
    pending?.abort();
    clearTimeout(timer);
    cover("Checking your access.");
  });
  addEventListener("pageshow", ({ persisted }) => persisted && refresh());
}
