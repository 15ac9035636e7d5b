// A WebGL mesh viewer with orbit controls. It draws a frame only after a change.

import { createElement } from "./dom.js";

/** @typedef {{vertices: ArrayLike<number>, faces: ArrayLike<number>}} Mesh Flat x, y, z and triangle index lists. */
/** @typedef {{yaw?: number, pitch?: number, zoomFactor?: number}} CameraMove The angles are in radians. */
/** @typedef {{element: HTMLElement, showMesh: (mesh: Mesh, rotation?: number[][]) => void}} Viewer */

const VERTEX_SHADER = `#version 300 es
uniform vec2 angles, zoom;
in vec3 position;
out vec3 viewPosition;
void main() {
  vec2 c = cos(angles), s = sin(angles);
  vec3 yawed = vec3(c.x * position.x - s.x * position.z, position.y, s.x * position.x + c.x * position.z);
  viewPosition = vec3(yawed.x, c.y * yawed.y - s.y * yawed.z, s.y * yawed.y + c.y * yawed.z);
  gl_Position = vec4(viewPosition.xy * zoom, -0.5 * viewPosition.z, 1.0 - 0.22 * viewPosition.z);
}`;
// Normals come from screen-space derivatives, so shading does not depend on the winding order.
const FRAGMENT_SHADER = `#version 300 es
precision highp float;
in vec3 viewPosition;
out vec4 colour;
void main() {
  vec3 normal = normalize(cross(dFdx(viewPosition), dFdy(viewPosition)));
  float light = 0.24 + 0.55 * max(dot(normal, normalize(vec3(-0.45, 0.65, 0.6))), 0.0) + 0.23 * abs(normal.z);
  colour = vec4(light * vec3(0.74, 0.81, 0.95), 1.0);
}`;
const IDENTITY_MATRIX = [
  [1, 0, 0],
  [0, 1, 0],
  [0, 0, 1],
];
const INITIAL_CAMERA = { yaw: 0.66, pitch: 0.42, zoom: 0.95 };
const MIN_ZOOM = 0.2;
const MAX_ZOOM = 30;
const DRAG_PIXELS_PER_RADIAN = 130;
const WHEEL_PIXELS_PER_LOG_ZOOM = 600;
const KEY_STEP_RADIANS = 0.15;
const KEY_ZOOM_FACTOR = 1.15;
/** @type {Record<string, CameraMove | undefined>} */
const KEY_BINDINGS = {
  ArrowLeft: { yaw: KEY_STEP_RADIANS },
  ArrowRight: { yaw: -KEY_STEP_RADIANS },
  ArrowUp: { pitch: -KEY_STEP_RADIANS },
  ArrowDown: { pitch: KEY_STEP_RADIANS },
  "+": { zoomFactor: KEY_ZOOM_FACTOR },
  "=": { zoomFactor: KEY_ZOOM_FACTOR },
  "-": { zoomFactor: 1 / KEY_ZOOM_FACTOR },
};
const PLY_MAX_HEADER_BYTES = 400;
const PLY_HEADER_END = "end_header\n";
// Three float64 coordinates.
const PLY_VERTEX_BYTES = 24;
// A uint8 count and three uint32 indices.
const PLY_FACE_BYTES = 13;

/**
 * Parse the binary little-endian PLY that the server writes. No other layout is supported.
 * @param {ArrayBuffer} buffer
 * @returns {Mesh}
 */
export function parsePly(buffer) {
  const [header] = new TextDecoder().decode(buffer.slice(0, PLY_MAX_HEADER_BYTES)).split(PLY_HEADER_END);
  const [vertexCount, faceCount] = ["vertex", "face"].map((name) =>
    Number(header.match(`element ${name} (\\d+)`)?.[1]),
  );
  const vertexOffset = header.length + PLY_HEADER_END.length;
  const faceOffset = vertexOffset + PLY_VERTEX_BYTES * vertexCount;
  const faceData = new DataView(buffer, faceOffset);
  return {
    vertices: new Float64Array(buffer.slice(vertexOffset, faceOffset)),
    faces: Uint32Array.from({ length: 3 * faceCount }, (_, index) =>
      faceData.getUint32(PLY_FACE_BYTES * Math.floor(index / 3) + 1 + 4 * (index % 3), true),
    ),
  };
}

/**
 * Rotate, centre and scale `vertices` into the unit sphere. This uses float64, since float32 would lose the detail of
 * a mesh far from the origin.
 * @param {ArrayLike<number>} vertices
 * @param {number[][]} rotation A 3 × 3 matrix.
 */
function normalizeVertices(vertices, rotation) {
  const rotated = Float64Array.from(vertices, (_, index) => {
    const offset = index - (index % 3);
    const row = rotation[index % 3];
    return row[0] * vertices[offset] + row[1] * vertices[offset + 1] + row[2] * vertices[offset + 2];
  });
  const minimum = [...rotated.slice(0, 3)];
  const maximum = [...minimum];
  rotated.forEach((value, index) => {
    minimum[index % 3] = Math.min(minimum[index % 3], value);
    maximum[index % 3] = Math.max(maximum[index % 3], value);
  });
  const centred = rotated.map((value, index) => value - (minimum[index % 3] + maximum[index % 3]) / 2);
  let radius = 0;
  for (let offset = 0; offset < centred.length; offset += 3) {
    radius = Math.max(radius, Math.hypot(centred[offset], centred[offset + 1], centred[offset + 2]));
  }
  return Float32Array.from(centred, (value) => value / radius);
}

/**
 * Compile and activate the shader program, and bind empty vertex and index buffers.
 * @param {WebGL2RenderingContext} gl
 */
function initializeProgram(gl) {
  const program = gl.createProgram();
  /** @type {(type: number, source: string) => void} */
  const attachShader = (type, source) => {
    const shader = /** @type {WebGLShader} */ (gl.createShader(type));
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  };
  attachShader(gl.VERTEX_SHADER, VERTEX_SHADER);
  attachShader(gl.FRAGMENT_SHADER, FRAGMENT_SHADER);
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.enable(gl.DEPTH_TEST);
  for (const target of [gl.ARRAY_BUFFER, gl.ELEMENT_ARRAY_BUFFER]) gl.bindBuffer(target, gl.createBuffer());
  gl.enableVertexAttribArray(0);
  gl.vertexAttribPointer(0, 3, gl.FLOAT, false, 0, 0);
  return program;
}

/**
 * @param {AbortSignal} signal Releases the WebGL context when aborted.
 * @param {string} [fallbackImageUrl] Shown if WebGL is unavailable.
 * @returns {Viewer}
 */
export function createViewer(signal, fallbackImageUrl) {
  const ariaLabel = "3D view. Drag or use the arrow keys to rotate. Scroll, pinch or press + and − to zoom.";
  const canvas = createElement("canvas", { tabIndex: 0, role: "img", ariaLabel });
  const gl = canvas.getContext("webgl2");
  if (!gl) {
    const image = fallbackImageUrl && createElement("img", { src: fallbackImageUrl, alt: "" });
    const hint = createElement("small", null, "Enable WebGL for a 3D view.");
    return { element: createElement("div.viewer", null, image, hint), showMesh() {} };
  }
  const program = initializeProgram(gl);
  let camera = INITIAL_CAMERA;
  let indexCount = 0;
  let pendingFrameId = 0;

  const drawFrame = () => {
    pendingFrameId = 0;
    const width = Math.round(canvas.clientWidth * devicePixelRatio);
    const height = Math.round(canvas.clientHeight * devicePixelRatio);
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const scale = camera.zoom * Math.min(width, height);
    gl.viewport(0, 0, width, height);
    gl.uniform2f(gl.getUniformLocation(program, "angles"), camera.yaw, camera.pitch);
    gl.uniform2f(gl.getUniformLocation(program, "zoom"), scale / width, scale / height);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    gl.drawElements(gl.TRIANGLES, indexCount, gl.UNSIGNED_INT, 0);
  };
  const requestFrame = () => {
    if (!pendingFrameId) pendingFrameId = requestAnimationFrame(drawFrame);
  };

  addOrbitControls(canvas, ({ yaw = 0, pitch = 0, zoomFactor = 1 }) => {
    const zoom = Math.min(Math.max(camera.zoom * zoomFactor, MIN_ZOOM), MAX_ZOOM);
    camera = { yaw: camera.yaw + yaw, pitch: camera.pitch + pitch, zoom };
    requestFrame();
  });
  canvas.ondblclick = () => {
    camera = INITIAL_CAMERA;
    requestFrame();
  };
  const resizeObserver = new ResizeObserver(requestFrame);
  resizeObserver.observe(canvas);
  signal.addEventListener("abort", () => {
    resizeObserver.disconnect();
    gl.getExtension("WEBGL_lose_context")?.loseContext();
  });
  return {
    element: createElement("div.viewer", null, canvas, createElement("small", null, "Drag to rotate, scroll to zoom")),
    showMesh({ vertices, faces }, rotation = IDENTITY_MATRIX) {
      gl.bufferData(gl.ARRAY_BUFFER, normalizeVertices(vertices, rotation), gl.STATIC_DRAW);
      gl.bufferData(gl.ELEMENT_ARRAY_BUFFER, Uint32Array.from(faces), gl.STATIC_DRAW);
      indexCount = faces.length;
      canvas.dataset.triangles = String(indexCount / 3);
      requestFrame();
    },
  };
}

/**
 * Translate drags, pinches, the wheel and keys on `canvas` into calls of `moveCamera`.
 * @param {HTMLCanvasElement} canvas
 * @param {(move: CameraMove) => void} moveCamera
 */
function addOrbitControls(canvas, moveCamera) {
  /** @type {Map<number, PointerEvent>} */
  const lastEventByPointer = new Map();
  /** @type {(a: PointerEvent, b: PointerEvent) => number} */
  const getDistance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY) || 1;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    lastEventByPointer.set(event.pointerId, event);
  };
  canvas.onlostpointercapture = (event) => lastEventByPointer.delete(event.pointerId);
  canvas.onpointermove = (event) => {
    const previousEvent = lastEventByPointer.get(event.pointerId);
    if (!previousEvent) return;
    const secondPointer = [...lastEventByPointer.values()].find(({ pointerId }) => pointerId !== event.pointerId);
    if (secondPointer) {
      moveCamera({ zoomFactor: getDistance(event, secondPointer) / getDistance(previousEvent, secondPointer) });
    } else {
      moveCamera({
        yaw: (previousEvent.clientX - event.clientX) / DRAG_PIXELS_PER_RADIAN,
        pitch: (event.clientY - previousEvent.clientY) / DRAG_PIXELS_PER_RADIAN,
      });
    }
    lastEventByPointer.set(event.pointerId, event);
  };
  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      moveCamera({ zoomFactor: Math.exp(-event.deltaY / WHEEL_PIXELS_PER_LOG_ZOOM) });
    },
    { passive: false },
  );
  canvas.onkeydown = (event) => {
    const move = KEY_BINDINGS[event.key];
    if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    moveCamera(move);
  };
}
