// Draws the Gaussians of web_page.py with WebGL 2, by the formulas of recon/points/reference.py.

const ROW = 1024; // Gaussians in a row of their texture, at four texels each
const scene = JSON.parse(document.getElementById("scene").textContent);
const TRAVEL_KEYS = [["KeyD", "KeyA"], ["KeyW", "KeyS"], ["KeyE", "KeyQ"]]; // by their place on any keyboard
const NEAR = scene.near;
const canvas = document.querySelector("canvas");
const note = document.getElementById("note");
const button = document.querySelector("button");

const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [0, 1, 2].map((i) => a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]);
const sum = (...terms) => [0, 1, 2].map((i) => terms.reduce((total, [k, vector]) => total + k * vector[i], 0));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** A SOG's images by name, each as a list of its channels. */
async function readCodes() {
  const text = atob(document.getElementById("codes").textContent);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const codes = {};
  let start = 0;
  for (const [name, rows, channels] of scene.images) {
    codes[name] = Array.from({ length: channels }, () => bytes.subarray(start, (start += rows)));
  }
  return codes;
}

/** 16 numbers a Gaussian: centre and palette entry, then each of its axes beside a channel of its colour. */
function unpackGaussians(codes) {
  const { count, means, scales, sh0 } = scene.meta;
  const table = new Float32Array(16 * ROW * Math.ceil(count / ROW));
  const q = new Float64Array(4);
  for (let i = 0; i < count; i++) {
    const largest = codes.quats[3][i] - 252;
    let rest = 1;
    for (let k = 0; k < 3; k++) {
      const part = (codes.quats[k][i] / 127.5 - 1) * Math.SQRT1_2;
      q[k < largest ? k : k + 1] = part;
      rest -= part * part;
    }
    q[largest] = Math.sqrt(Math.max(rest, 0));
    for (let k = 0; k < 3; k++) {
      const share = (codes.means_l[k][i] + 256 * codes.means_u[k][i]) / 65535;
      const squeezed = means.mins[k] + share * (means.maxs[k] - means.mins[k]);
      table[16 * i + k] = Math.sign(squeezed) * Math.expm1(Math.abs(squeezed));
      const next = (k + 1) % 3, last = (k + 2) % 3, axis = 16 * i + 4 * (k + 1);
      const w = q[0], a = q[1 + k], b = q[1 + next], c = q[1 + last];
      const length = Math.exp(scales.codebook[codes.scales[k][i]]);
      table[axis + k] = length * (1 - 2 * (b * b + c * c));
      table[axis + next] = length * 2 * (a * b + w * c);
      table[axis + last] = length * 2 * (a * c - w * b);
      table[axis + 3] = 0.5 + 0.28209479 * sh0.codebook[codes.sh0[k][i]];
    }
    // One number holds the entry and, in its lowest 8 bits, the opacity.
    const entry = codes.shN_labels ? codes.shN_labels[0][i] + 256 * codes.shN_labels[1][i] : 0;
    table[16 * i + 3] = 256 * entry + codes.sh0[3][i];
  }
  return table;
}

/** 16 texels an entry, of which the bands that the scene has are filled. */
function unpackPalette(codes) {
  const { count = 1, bands = 0, codebook } = scene.meta.shN ?? {};
  const harmonics = (bands + 1) ** 2 - 1;
  const table = new Float32Array(16 * ROW * Math.ceil((4 * count) / ROW));
  for (let i = 0; i < count * harmonics; i++) {
    const texel = 16 * Math.floor(i / harmonics) + (i % harmonics);
    for (let k = 0; k < 3; k++) table[4 * texel + k] = codebook[codes.shN_centroids[k][i]];
  }
  return table;
}

/** Gives a function that lists the Gaussians in front of a camera from far to near, by a radix sort. */
function depthSorter(gaussians, count) {
  const depths = new Float32Array(count);
  const keys = new Uint32Array(depths.buffer); // positive floats sort as their bits do
  let order = new Uint32Array(count), spare = new Uint32Array(count);
  return (position, [x, y, z]) => {
    const offset = dot(position, [x, y, z]);
    let shown = 0;
    for (let i = 0; i < count; i++) {
      depths[i] = x * gaussians[16 * i] + y * gaussians[16 * i + 1] + z * gaussians[16 * i + 2] - offset;
      if (depths[i] > NEAR) order[shown++] = i;
    }
    for (const shift of [5, 18]) {
      const starts = new Uint32Array(8193);
      for (let i = 0; i < shown; i++) starts[1 + ((~keys[order[i]] >>> shift) & 8191)]++;
      for (let digit = 1; digit < 8192; digit++) starts[digit] += starts[digit - 1];
      for (let i = 0; i < shown; i++) spare[starts[(~keys[order[i]] >>> shift) & 8191]++] = order[i];
      [order, spare] = [spare, order];
    }
    return order.subarray(0, shown);
  };
}

const VERTEX_SHADER = `#version 300 es
uniform highp sampler2D gaussians, palette;
uniform mat3 cameraFromWorld;
uniform vec3 position;
uniform vec2 halfSize;
uniform float focal;
layout(location = 0) in uint index;
out vec2 offset; // in standard deviations
out vec4 paint; // alike at all four corners, but Apple's WebGL only emulates uninterpolated outputs

vec4 texel(highp sampler2D table, uint number) {
  return texelFetch(table, ivec2(number % ${4 * ROW}u, number / ${4 * ROW}u), 0);
}

vec3 viewColor(uint entry, vec3 unit) {
  float x = unit.x, y = unit.y, z = unit.z, xx = x * x, yy = y * y, zz = z * z;
  float basis[15] = float[](
    -0.4886025 * y, 0.4886025 * z, -0.4886025 * x,
    1.0925484 * x * y, -1.0925484 * y * z, 0.3153916 * (3.0 * zz - 1.0), -1.0925484 * x * z, 0.5462742 * (xx - yy),
    -0.5900436 * y * (3.0 * xx - yy), 2.8906114 * x * y * z, -0.4570458 * y * (5.0 * zz - 1.0),
    0.3731763 * z * (5.0 * zz - 3.0), -0.4570458 * x * (5.0 * zz - 1.0), 1.4453057 * z * (xx - yy),
    -0.5900436 * x * (xx - 3.0 * yy));
  vec3 color = vec3(0);
  for (uint k = 0u; k < 15u; k++) color += basis[k] * texel(palette, 16u * entry + k).rgb;
  return color;
}

void main() {
  vec4 head = texel(gaussians, 4u * index);
  vec4 a = texel(gaussians, 4u * index + 1u), b = texel(gaussians, 4u * index + 2u);
  vec4 c = texel(gaussians, 4u * index + 3u);
  vec3 point = cameraFromWorld * (head.xyz - position);
  vec2 plane = point.xy / point.z, limit = 1.3 * max(halfSize / focal, 1.0), slope = clamp(plane, -limit, limit);
  mat3 axes = transpose(cameraFromWorld * mat3(a.xyz, b.xyz, c.xyz)) * (focal / point.z);
  vec3 across = axes[0] - slope.x * axes[2], down = axes[1] - slope.y * axes[2], normal = cross(across, down);

  float blur = ${scene.blur.toFixed(3)};
  float xx = dot(across, across) + blur, xy = dot(across, down), yy = dot(down, down) + blur;
  float sharp = dot(normal, normal), area = sharp + blur * (xx + yy - blur);
  float opacity = float(uint(head.w) & 255u) / 255.0;
  if (${scene.meta.model === "antialiased"}) opacity *= sqrt(sharp / area);
  float reach = sqrt(2.0 * log(max(255.0 * opacity, 1.0)));
  if (any(greaterThan(abs(focal * plane), halfSize + reach * sqrt(vec2(xx, yy))))) reach = 0.0;

  float longer = 0.5 * (xx + yy) + length(vec2(0.5 * (xx - yy), xy));
  vec2 along = normalize(xx > yy ? vec2(longer - yy + 1e-6, xy) : vec2(xy, longer - xx + 1e-6));
  offset = reach * (2.0 * vec2(gl_VertexID & 1, gl_VertexID >> 1) - 1.0);
  vec2 pixel = focal * plane + offset.x * sqrt(longer) * along;
  pixel += offset.y * sqrt(area / longer) * vec2(-along.y, along.x);
  gl_Position = vec4(pixel / halfSize * vec2(1, -1), 0, 1);
  vec3 color = vec3(a.w, b.w, c.w) + viewColor(uint(head.w) >> 8, normalize(head.xyz - position));
  paint = vec4(max(color, 0.0), opacity);
}`;

const FRAGMENT_SHADER = `#version 300 es
precision highp float;
in vec2 offset;
in vec4 paint;
out vec4 color;

void main() {
  float alpha = min(paint.a * exp(-0.5 * dot(offset, offset)), 0.99);
  if (alpha < 1.0 / 255.0) discard;
  color = vec4(paint.rgb * alpha, alpha);
}`;

/** Gives a function that draws what a camera sees. */
function renderer(gl, gaussians, palette) {
  const program = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, FRAGMENT_SHADER]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  if (!gl.getProgramParameter(program, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(program));
  gl.useProgram(program);
  const uniform = (name) => gl.getUniformLocation(program, name);
  Object.entries({ gaussians, palette }).forEach(([name, table], unit) => {
    gl.activeTexture(gl.TEXTURE0 + unit);
    gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32F, 4 * ROW, table.length / (16 * ROW), 0, gl.RGBA, gl.FLOAT, table);
    gl.uniform1i(uniform(name), unit);
  });
  if (gl.getError()) throw new Error("It is too large for this device. Export it with a lower --max-mb.");
  gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
  gl.enableVertexAttribArray(0);
  gl.vertexAttribIPointer(0, 1, gl.UNSIGNED_INT, 0, 0);
  gl.vertexAttribDivisor(0, 1);
  gl.enable(gl.BLEND);
  gl.blendFunc(gl.ONE, gl.ONE_MINUS_SRC_ALPHA);
  gl.clearColor(...scene.background, 1);
  const sorted = depthSorter(gaussians, scene.meta.count);

  return ({ position, right, down, forward }) => {
    const density = Math.min(devicePixelRatio, 2);
    const width = Math.round(canvas.clientWidth * density), height = Math.round(canvas.clientHeight * density);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    gl.viewport(0, 0, width, height);
    gl.uniformMatrix3fv(uniform("cameraFromWorld"), true, [...right, ...down, ...forward]);
    gl.uniform3fv(uniform("position"), position);
    gl.uniform2f(uniform("halfSize"), width / 2, height / 2);
    gl.uniform1f(uniform("focal"), Math.min(width, height) / 2 / scene.slope);
    const order = sorted(position, forward);
    gl.bufferData(gl.ARRAY_BUFFER, order, gl.DYNAMIC_DRAW);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.drawArraysInstanced(gl.TRIANGLE_STRIP, 0, 4, order.length);
  };
}

/** A camera that never rolls. It circles a target, or walks and turns on the spot. Drags are in the page's pixels. */
class Rig {
  constructor() {
    this.walks = scene.walks;
    this.reset();
  }

  reset() {
    Object.assign(this, { azimuth: 0 }, scene.start);
  }

  get camera() {
    const side = cross(scene.up, scene.front);
    const level = sum([Math.cos(this.azimuth), scene.front], [Math.sin(this.azimuth), side]);
    const forward = sum([-Math.cos(this.elevation), level], [-Math.sin(this.elevation), scene.up]);
    const right = cross(scene.up, level);
    const position = sum([1, this.target], [-this.distance, forward]);
    return { position, right, down: cross(forward, right), forward };
  }

  get shortSide() {
    return Math.min(canvas.clientWidth, canvas.clientHeight);
  }

  turn(x, y) {
    const { position } = this.camera;
    this.azimuth -= (Math.PI * x) / this.shortSide;
    this.elevation = clamp(this.elevation + (Math.PI * y) / this.shortSide, -Math.PI / 2, Math.PI / 2);
    if (this.walks) this.target = sum([1, position], [this.distance, this.camera.forward]);
  }

  /** On the level, to the right and ahead, and straight up. */
  travel(aside, ahead, rise) {
    const { right } = this.camera;
    this.target = sum([1, this.target], [aside, right], [ahead, cross(scene.up, right)], [rise, scene.up]);
  }

  slide(x, y, distance = this.distance) {
    const { right, down } = this.camera, step = (2 * scene.slope * distance) / this.shortSide;
    this.target = sum([1, this.target], [-x * step, right], [-y * step, down]);
  }

  approach(factor) {
    if (this.walks) this.target = sum([1, this.target], [scene.pace * Math.log(factor), this.camera.forward]);
    else this.distance = clamp(this.distance / factor, 2 * NEAR, 100);
  }
}

function explain(rig) {
  const isTouched = matchMedia("(pointer: coarse)").matches;
  const [byTouch, byMouse] = rig.walks
    ? ["Drag to look around. Two fingers fly ahead and sideways.", "Drag to look around. W, A, S and D walk, and E, Q and scrolling fly."]
    : ["Drag to turn. Two fingers zoom and move.", "Drag to turn, scroll to zoom, right-drag to move."];
  Object.assign(note, { textContent: isTouched ? byTouch : byMouse, hidden: false });
  Object.assign(button, { textContent: rig.walks ? "Orbit" : "Walk and fly", hidden: false });
  canvas.focus();
}

/** Gives a function that moves the rig for as long as its keys have been held, and says whether any still is. */
function listen(rig, changed) {
  const pointers = new Map(), held = new Set();
  let pinchedFrom, movedAt;
  const stride = () => {
    const now = performance.now(), length = (scene.pace * (now - movedAt)) / 1000;
    movedAt = now;
    if (held.size) rig.travel(...TRAVEL_KEYS.map(([more, less]) => length * (held.has(more) - held.has(less))));
    return held.size > 0;
  };
  const on = (name, handle) => {
    const listener = (event) => {
      if (handle(event) === false) return;
      note.hidden = true;
      changed();
    };
    canvas.addEventListener(name, listener, { passive: false });
  };
  on("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
    pinchedFrom = rig.distance;
  });
  for (const name of ["pointerup", "pointercancel"]) on(name, (event) => pointers.delete(event.pointerId));
  on("pointermove", (event) => {
    const before = pointers.get(event.pointerId), now = [event.clientX, event.clientY];
    if (!before) return false;
    pointers.set(event.pointerId, now);
    const x = now[0] - before[0], y = now[1] - before[1];
    const other = [...pointers.values()].find((place) => place !== now);
    if (other) {
      const gap = (place) => Math.hypot(place[0] - other[0], place[1] - other[1], 1);
      // Slides are measured at the distance that the pinch began at, so that a plain pinch leaves none.
      rig.approach(gap(now) / gap(before));
      rig.slide(x / 2, y / 2, pinchedFrom);
    } else if (event.buttons > 1 || event.shiftKey) rig.slide(x, y);
    else rig.turn(x, y);
  });
  on("wheel", (event) => {
    event.preventDefault();
    rig.approach(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.0015)));
  });
  on("dblclick", () => rig.reset());
  on("contextmenu", (event) => event.preventDefault());
  on("keydown", ({ key, code, ctrlKey, metaKey }) => {
    if (ctrlKey || metaKey) return false; // the browser's own
    stride();
    if (TRAVEL_KEYS.flat().includes(code)) held.add(code);
    const step = rig.shortSide / (rig.walks ? -30 : 30);
    rig.turn(step * ((key === "ArrowLeft") - (key === "ArrowRight")), step * ((key === "ArrowUp") - (key === "ArrowDown")));
    rig.approach(1.1 ** ((key === "+") - (key === "-")));
  });
  on("keyup", ({ code }) => stride() && held.delete(code));
  canvas.addEventListener("blur", () => held.clear());
  button.addEventListener("click", () => {
    rig.walks = !rig.walks;
    explain(rig);
  });
  return stride;
}

try {
  const gl = canvas.getContext("webgl2", { alpha: false, antialias: false, depth: false });
  if (!gl) throw new Error("It needs a browser with WebGL 2 turned on.");
  const codes = await readCodes();
  const gaussians = unpackGaussians(codes), palette = unpackPalette(codes), rig = new Rig();
  let draw = renderer(gl, gaussians, palette), frame = 0;
  const redraw = () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => {
      if (stride()) redraw();
      draw(rig.camera);
    });
  };
  const stride = listen(rig, redraw);
  new ResizeObserver(redraw).observe(canvas);
  // A phone takes the GPU away from a tab in the background.
  canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
  canvas.addEventListener("webglcontextrestored", () => {
    draw = renderer(gl, gaussians, palette);
    redraw();
  });
  explain(rig);
} catch (error) {
  note.textContent = `This scene cannot be shown. ${error.message}`;
}
