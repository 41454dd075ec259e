"use strict";
// Corpus text enters the page through text nodes only.

const PAGE_SIZE = 50;
const CUT_LOOP_PAUSE_SECONDS = 0.4;
const selection = {};  // the value of each switch
const normalizeText = (text) => text.normalize("NFKC").toLowerCase();

function createElement(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function setUpSwitches(onChange) {
  const switches = [...document.querySelectorAll("[data-switch]")];
  function updatePanels() {
    for (const group of switches) {
      for (const button of group.children) {
        button.setAttribute("aria-pressed", button.value === selection[group.dataset.switch]);
      }
    }
    for (const panel of document.querySelectorAll("[data-split]")) {
      panel.hidden = Object.entries(panel.dataset).some(([name, value]) => selection[name] !== value);
    }
  }
  for (const group of switches) {
    const name = group.dataset.switch;
    selection[name] = group.firstElementChild.value;
    group.hidden = false;
    for (const button of group.children) {
      button.addEventListener("click", () => {
        selection[name] = button.value;
        updatePanels();
        if (name === "split") onChange();
      });
    }
  }
  updatePanels();
}

// Returns a function that reruns the search.
function setUpSearch() {
  const [source, query, only, found, list, more] = ["all-outputs", "query", "only", "found", "clips", "more"]
    .map((id) => document.getElementById(id));
  if (!source) return () => {};
  const splits = JSON.parse(source.textContent);
  // A combining mark stays with its base character, or it would be drawn on a dotted circle.
  const splitTokens = (text) => text.split("unspaced" in list.dataset ? /(?!\p{M})/u : /([^\p{L}\p{M}\p{N}])/u);
  const filters = {
    all: () => true,
    wrong: (outputs) => outputs.some(([, exact]) => !exact),
    differ: (outputs) => outputs.some(([text]) => text !== outputs[0][0]),
  };
  let systems = [], matches = [];

  function createEntry([id, signer, gloss, reference, outputs]) {
    const rows = createElement("dl", "");
    const addRow = (name, text, className) => {
      const cell = createElement("dd", text, { className, dir: "auto", lang: list.dataset.lang });
      rows.append(createElement("dt", name), cell);
      return cell;
    };
    addRow("clip", signer ? `${id} by ${signer}` : id, "gloss");
    if (gloss) addRow("glosses", gloss, "gloss");
    addRow("reference", reference, "reference");
    const referenceTokens = new Set([...splitTokens(reference), "", " ", "\u200b"]);
    outputs.forEach(([text, exact], n) => {
      const marked = splitTokens(text).map((token) => (exact || referenceTokens.has(token) ? token : createElement("mark", token)));
      addRow(systems[n], "", exact ? "exact" : "").append(...marked);
    });
    return rows;
  }

  function showMore() {
    const visibleCount = list.childElementCount;
    list.append(...matches.slice(visibleCount, visibleCount + PAGE_SIZE).map(createEntry));
    more.hidden = list.childElementCount === matches.length;
  }

  function search() {
    const split = splits[selection.split] ?? { systems: [], clips: [] };
    const term = normalizeText(query.value).trim().replace(/\s+/g, " ");
    systems = split.systems;
    matches = split.clips.filter(([id, signer, gloss, reference, outputs]) => {
      const texts = [id, signer, gloss, reference, ...outputs.map(([text]) => text)];
      return filters[only.value](outputs) && texts.some((text) => normalizeText(text).includes(term));
    });
    found.textContent = `${matches.length} of ${split.clips.length} ${selection.split} clips.`;
    list.replaceChildren();
    list.parentElement.scrollTop = 0;
    showMore();
  }

  query.addEventListener("input", search);
  only.addEventListener("change", search);
  more.addEventListener("click", showMore);
  return search;
}

// By kind of media: returns a function that draws one frame. See player_data.py.
const decodeData = (media) => media.bytes ?? Uint8Array.from(atob(media.data), (character) => character.charCodeAt(0));
const rendererFactories = {
  skeleton(screen, media) {
    const values = new DataView(decodeData(media).buffer);
    const getPoint = (frame, point) => [0, 2].map((n) => values.getUint16(4 * (frame * media.points + point) + n, true));
    return (frame) => {
      for (const path of screen.children) {
        let commands = "";
        for (const polyline of media.polylines[path.getAttribute("class")]) {
          let isConnected = false;
          for (const [x, y] of polyline.map((point) => getPoint(frame, point))) {
            if (x) commands += isConnected ? `L${x} ${y}` : `M${x} ${y}h0`;
            isConnected = x > 0;
          }
        }
        path.setAttribute("d", commands);
      }
    };
  },
  heat(screen, media) {
    const context = screen.getContext("2d");
    const image = context.createImageData(media.frames, media.rows);
    new Int8Array(decodeData(media).buffer).forEach((level, n) => {
      image.data.set([...(level > 0 ? [215, 60, 45] : [40, 115, 215]), 2 * Math.abs(level)], 4 * n);
    });
    return (frame) => {
      context.putImageData(image, 0, 0);
      context.fillStyle = "#8889";
      context.fillRect(frame, 0, 1, media.rows);
    };
  },
  video(screen, media) {
    return (frame) => {
      if (screen.paused) screen.currentTime = (frame + 0.5) / media.fps;
    };
  },
};

function setUpPlayer(figure) {
  const [source, screen, button, slider, now] = ["script", ".screen", "button", "input", ".now"]
    .map((selector) => figure.querySelector(selector));
  const media = JSON.parse(source.textContent);
  const video = media.kind === "video" && screen;
  const drawFrame = rendererFactories[media.kind](screen, media);
  const signs = [...figure.querySelectorAll("[data-start]")];
  let timer = null;

  function showFrame(frame) {
    slider.value = frame;
    drawFrame(frame);
    const current = signs.find(({ dataset }) => dataset.start <= frame && frame < dataset.end);
    for (const sign of signs) sign.classList.toggle("current", sign === current);
    now.textContent = `${frame + 1} / ${media.frames} ${current?.querySelector("text").textContent ?? ""}`;
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
    if (video) video.pause();
  }

  function play() {
    const startTime = performance.now() / 1000 - slider.value / media.fps;
    const getSeconds = () => (video ? video.currentTime : performance.now() / 1000 - startTime);
    timer = setInterval(() => showFrame(Math.floor(getSeconds() * media.fps) % media.frames), 20);
    button.textContent = "Pause";
    if (video) video.play().catch(pause);
  }

  button.addEventListener("click", () => (timer ? pause() : play()));
  slider.addEventListener("input", () => {
    pause();
    showFrame(slider.valueAsNumber);
  });
  showFrame(0);
}

// Resolves to a function that returns the screen of one cut, and the function that draws a frame
// on it. See build_cut_player_data in player_data.py.
async function decodeCuts(media) {
  const createCanvas = (width, height) => createElement("canvas", "", { width, height });
  if (media.kind === "video") {
    const image = Object.assign(new Image(), { src: `data:image/webp;base64,${media.data}` });
    await image.decode();
    const size = image.naturalHeight;
    return (offset) => {
      const screen = createCanvas(size, size);
      return [screen, (frame) => screen.getContext("2d").drawImage(image, -size * (offset + frame), 0)];
    };
  }
  const stream = new Response(decodeData(media)).body.pipeThrough(new DecompressionStream("deflate"));
  const values = new Uint8Array(await new Response(stream).arrayBuffer());
  for (let n = 1; n < values.length; n++) values[n] += values[n - 1];
  const totalFrames = media.cuts.reduce((sum, cut) => sum + cut.frames, 0);
  const rows = values.length / totalFrames;
  const getValue = (row, frame) => values[row * totalFrames + frame];
  if (media.kind === "heat") {
    return (offset, frames) => {
      const bytes = Uint8Array.from({ length: rows * frames }, (_, n) => getValue(Math.floor(n / frames), offset + n % frames));
      const screen = createCanvas(frames, rows);
      return [screen, rendererFactories.heat(screen, { bytes, frames, rows })];
    };
  }
  const { polylines, step } = JSON.parse(document.getElementById("cut-skeleton").textContent);
  const createSvgElement = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  return (offset, frames) => {
    const bytes = Uint16Array.from({ length: rows * frames }, (_, n) => step * getValue(n % rows, offset + Math.floor(n / rows)));
    const screen = createSvgElement("svg");
    screen.setAttribute("viewBox", "0 0 1000 1000");
    for (const name of Object.keys(polylines)) screen.appendChild(createSvgElement("path")).setAttribute("class", name);
    return [screen, rendererFactories.skeleton(screen, { bytes, points: rows / 2, polylines })];
  };
}

// Resolves to each cut's figure, duration in seconds, and a function that draws a fraction of it.
async function createCutPlayers(media) {
  const createScreen = await decodeCuts(media);
  let offset = 0;
  return media.cuts.map(({ frames, label, source, span: [start, end], confidence }) => {
    const [screen, drawFrame] = createScreen(offset, frames);
    offset += frames;
    screen.classList.add("screen", media.kind);
    Object.assign(screen, { role: "img", ariaLabel: `${label} cut` });
    const details = createElement("p", `confidence ${confidence.toFixed(2)}, frames ${start}–${end}`);
    details.append(createElement("bdi", source, { title: source }));
    const figure = createElement("figure", "", { className: label === "outlier" ? label : "" });
    figure.append(screen, createElement("figcaption", label), details);
    const draw = (fraction) => drawFrame(Math.min(frames - 1, Math.floor(fraction * frames)));
    return { figure, draw, duration: (end - start) / media.fps };
  });
}

function setUpCatalog(catalog) {
  const [source, viewer, title, message, cuts, controls, button, slider, query, found, body] = [
    "script", ".viewer", "h4", ".message", ".cuts", ".viewer .controls", ".viewer button", ".viewer input",
    "[type=search]", ".found", "tbody",
  ].map((selector) => catalog.querySelector(selector));
  const mediaList = JSON.parse(source.textContent), rows = [...body.rows];
  let players = [], timer = null, selectedRow = null;
  const showPosition = () => players.forEach(({ draw }) => draw(slider.value / slider.max));

  function pause() {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  }

  // The cuts start together at their own speed, and each holds its last frame until the loop ends.
  function play() {
    clearInterval(timer);
    const startTime = performance.now();
    const longest = Math.max(...players.map(({ duration }) => duration));
    timer = setInterval(() => {
      const seconds = (performance.now() - startTime) / 1000 % (longest + CUT_LOOP_PAUSE_SECONDS);
      slider.value = slider.max * seconds / longest;
      for (const { draw, duration } of players) draw(seconds / duration);
    }, 30);
    button.textContent = "Pause";
  }

  async function selectRow(row) {
    selectedRow = row;
    row.querySelector("input").checked = true;
    const media = mediaList[rows.indexOf(row)];
    const newPlayers = media ? await createCutPlayers(media) : [];
    if (row !== selectedRow) return;  // another row was selected during decoding
    players = newPlayers;
    title.textContent = row.cells[0].textContent.trim();
    cuts.replaceChildren(...players.map(({ figure }) => figure));
    message.hidden = Boolean(media);
    controls.hidden = !media;
    if (!media) pause();
    if (timer) play();
    else showPosition();
  }

  function search() {
    const term = normalizeText(query.value).trim();
    for (const row of rows) {
      row.hidden = ![...row.querySelectorAll("th, .text")].some((cell) => normalizeText(cell.textContent).includes(term));
    }
    const matches = rows.filter((row) => !row.hidden);
    found.textContent = `${matches.length} of ${rows.length} glosses.`;
    if (matches.length && !matches.includes(selectedRow)) selectRow(matches[0]);
  }

  body.addEventListener("change", (event) => selectRow(event.target.closest("tr")));
  button.addEventListener("click", () => (timer ? pause() : play()));
  slider.addEventListener("input", () => {
    pause();
    showPosition();
  });
  query.addEventListener("input", search);
  viewer.hidden = query.parentElement.hidden = false;
  search();
}

const search = setUpSearch();
setUpSwitches(search);
search();
document.querySelectorAll(".player").forEach(setUpPlayer);
document.querySelectorAll(".catalog").forEach(setUpCatalog);
