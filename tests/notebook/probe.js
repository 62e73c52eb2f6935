// What a browser made of each value on the page. test_browser.py reads it from the dumped DOM.
const refused = [];
addEventListener("securitypolicyviolation", (event) => refused.push(event.blockedURI));
const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

function painted(colors) {
  for (const color of colors) {
    pixel.fillStyle = color;
    pixel.fillRect(0, 0, 1, 1);
  }
  return [...pixel.getImageData(0, 0, 1, 1).data.slice(0, 3)];
}

function backgrounds(element) {
  const above = element.parentElement ? backgrounds(element.parentElement) : [];
  return [...above, getComputedStyle(element).backgroundColor];
}

function measure(section) {
  const texts = [];
  const walker = document.createTreeWalker(section, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const text = walker.currentNode.data.trim();
    const element = walker.currentNode.parentElement;
    if (!text || !element.checkVisibility()) continue;
    const behind = backgrounds(element);
    const { color, opacity } = getComputedStyle(element);
    const ink = painted([...behind, `color-mix(in srgb, ${color} ${100 * opacity}%, transparent)`]);
    const point = document.createRange();
    const at = walker.currentNode.data.indexOf(".");
    point.setStart(walker.currentNode, Math.max(at, 0));
    const pointAt = point.getBoundingClientRect().left;
    point.selectNode(walker.currentNode);
    const inSight = point.getBoundingClientRect().right <= section.getBoundingClientRect().right;
    texts.push({ text, ink, paper: painted(behind), pointAt, inSight });
  }
  const all = (selector) => [...section.querySelectorAll(selector)];
  return {
    texts,
    text: section.innerText,
    overflows: section.scrollWidth > section.clientWidth,
    scrolls: all("pre").some((each) => each.scrollWidth > each.clientWidth),
    images: all("img").map((image) => image.naturalWidth && image.clientHeight),
    tags: all("*").map((each) => each.localName),
  };
}

addEventListener("load", () => {
  const sections = [...document.querySelectorAll("section")];
  const values = Object.fromEntries(sections.map((each) => [each.id, measure(each)]));
  const outside = getComputedStyle(document.querySelector("#outside td")).paddingTop;
  document.documentElement.textContent = JSON.stringify({ values, refused, outside });
});
