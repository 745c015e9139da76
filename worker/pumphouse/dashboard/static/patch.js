// Finds the fewest changes that make a part of the page match a fresh copy of it. Nodes that stay
// are never replaced, so they keep their scroll position, focus and selection.

const READERS_ATTRIBUTES = new Set(["open", "tabindex", "aria-disabled"]);

// Each change has the `node` that it alters or removes, if any, and an `apply` function. It
// `shifts` if it may move other things on the screen.
export function* changes(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    yield { node: shown, apply: () => (shown.data = fresh.data) };
  } else if (!shown.matches("[data-own], input:focus, select:focus")) {
    yield* attributeChanges(shown, fresh);
    yield* childChanges(shown, fresh);
  }
}

function* attributeChanges(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_ATTRIBUTES.has(name) || value === shown.getAttribute(name)) continue;
    yield { apply: () => (value === null ? shown.removeAttribute(name) : shown.setAttribute(name, value)) };
  }
}

function* childChanges(shown, fresh) {
  const [before, after] = [childrenByKey(shown), childrenByKey(fresh)];
  const kept = [...before.keys()].filter((key) => after.has(key));
  const wanted = [...after.keys()].filter((key) => before.has(key));
  const shifts = !(shown instanceof SVGElement);
  for (const [key, node] of before) {
    if (after.has(key)) yield* changes(node, after.get(key));
    else yield { node, shifts, apply: () => node.remove() };
  }
  const isReordered = kept.some((key, n) => key !== wanted[n]);
  if (isReordered || kept.length < after.size) {
    const children = [...after].map(([key, node]) => before.get(key) ?? node);
    yield { node: isReordered ? shown : null, shifts, apply: () => arrange(shown, children) };
  }
}

// An element is known by its id, data-key or form action, or else by its place among its like.
// Text is known by the element before it.
function childrenByKey(parent) {
  const [children, counts] = [new Map(), new Map()];
  let previous = "";
  for (const node of parent.childNodes) {
    const isElement = node.nodeType === Node.ELEMENT_NODE;
    const own = isElement ? node.id || node.dataset.key || node.getAttribute("action") : previous;
    const name = `${node.nodeName} ${own}`;
    counts.set(name, (counts.get(name) ?? 0) + 1);
    const key = `${counts.get(name)} ${name}`;
    children.set(key, node);
    if (isElement) previous = key;
  }
  return children;
}

function arrange(parent, children) {
  let next = parent.firstChild;
  for (const child of children) {
    // Moving a node would take the focus from it, so the others move around the one that has it.
    if (child === next || child.contains(document.activeElement)) next = child.nextSibling;
    else parent.insertBefore(child, next);
  }
}
