// The modelling library. docs/generators.md describes it, and ops/javascript/modelling.d.ts declares its types.
// The functions are properties of globalThis, so a script may declare the same names without affecting the library.
(() => {
  const DEFAULT_SIDES = 20;
  const DEFAULT_TUBE_SIDES = 10;
  const AXIS_NAMES = ["x", "y", "z"];

  /**
   * @param {string} functionName
   * @param {...number} values
   */
  function checkFinite(functionName, ...values) {
    if (!values.every(Number.isFinite)) {
      throw new TypeError(`${functionName}() needs finite numbers, not ${values.map(String)}`);
    }
  }

  /**
   * Split a flat list into triples. A list of rows is returned unchanged.
   * @param {number[] | number[][]} list
   * @returns {number[][]}
   */
  function toRows(list) {
    if (typeof list[0] !== "number") return /** @type {number[][]} */ (list);
    const values = /** @type {number[]} */ (list);
    return Array.from({ length: Math.ceil(values.length / 3) }, (_, row) => [...values.slice(3 * row, 3 * row + 3)]);
  }

  /** @type {typeof globalThis.merge} */
  function merge(...shapes) {
    /** @type {FaceSet} */
    const merged = { vertices: [], faces: [] };
    // TypeScript cannot flatten a recursive type.
    for (const part of /** @type {FaceSetInput[]} */ (/** @type {unknown[]} */ (shapes).flat(Infinity))) {
      if (!part?.vertices?.length || !part.faces?.length) {
        throw new TypeError("a shape must be { vertices: [[x, y, z], …], faces: [[i, j, k], …] }");
      }
      const offset = merged.vertices.length;
      const vertices = toRows(part.vertices);
      for (const vertex of vertices) {
        if (vertex?.length !== 3 || !vertex.every(Number.isFinite)) {
          throw new TypeError(`a vertex must be three finite numbers, not [${vertex}]`);
        }
        merged.vertices.push([...vertex]);
      }
      /** @param {number} index */
      const isValidIndex = (index) => Number.isInteger(index) && index >= 0 && index < vertices.length;
      for (const face of toRows(part.faces)) {
        if (!(face?.length >= 3) || !face.every(isValidIndex)) {
          throw new RangeError(`a face must be three or more indices below ${vertices.length}, not [${face}]`);
        }
        merged.faces.push(Array.from(face, (index) => index + offset));
      }
    }
    return merged;
  }

  /** @type {typeof globalThis.deform} */
  function deform(shape, mapVertex) {
    const { vertices, faces } = merge(shape);
    return { vertices: vertices.map((vertex) => mapVertex(vertex)), faces };
  }

  /** @type {typeof globalThis.transform} */
  function transform(shape, { scale = 1, rotate = [0, 0, 0], move: translation = [0, 0, 0], ...unknownOptions }) {
    const unknownNames = Object.keys(unknownOptions);
    if (unknownNames.length) throw new TypeError(`transform() has no option ${unknownNames}`);
    const factors = typeof scale === "number" ? [scale, scale, scale] : scale;
    for (const vector of [factors, rotate, translation]) checkFinite("transform", vector[0], vector[1], vector[2]);
    const radians = rotate.map((degrees) => (degrees * Math.PI) / 180);
    const cosines = radians.map(Math.cos);
    const sines = radians.map(Math.sin);
    return deform(shape, (vertex) => {
      const point = [vertex[0] * factors[0], vertex[1] * factors[1], vertex[2] * factors[2]];
      for (let axis = 0; axis < 3; axis++) {
        const i = (axis + 1) % 3;
        const j = (axis + 2) % 3;
        const u = point[i];
        const v = point[j];
        point[i] = cosines[axis] * u - sines[axis] * v;
        point[j] = sines[axis] * u + cosines[axis] * v;
      }
      return [point[0] + translation[0], point[1] + translation[1], point[2] + translation[2]];
    });
  }

  /** @type {typeof globalThis.move} */
  function move(shape, x, y, z) {
    return transform(shape, { move: [x, y, z] });
  }

  /** @type {typeof globalThis.mirror} */
  function mirror(shape, axis) {
    if (!AXIS_NAMES.includes(axis)) throw new TypeError(`mirror() needs the axis "x", "y" or "z", not ${axis}`);
    const reflection = transform(shape, { scale: AXIS_NAMES.map((name) => (name === axis ? -1 : 1)) });
    for (const face of reflection.faces) face.reverse();
    return merge(shape, reflection);
  }

  /** @type {typeof globalThis.loft} */
  function loft(rings, { closed = true, caps = closed } = {}) {
    const ringSize = rings[0].length;
    if (rings.some((ring) => ring.length !== ringSize)) {
      throw new TypeError(`loft() needs rings of equal length, not ${rings.map((ring) => ring.length)}`);
    }
    const lastRingStart = ringSize * (rings.length - 1);
    const faces = [];
    for (let ringStart = 0; ringStart < lastRingStart; ringStart += ringSize) {
      for (let index = 0; index < (closed ? ringSize : ringSize - 1); index++) {
        const current = ringStart + index;
        const next = ringStart + ((index + 1) % ringSize);
        faces.push([current, next, next + ringSize, current + ringSize]);
      }
    }
    if (caps) {
      faces.push(rings[0].map((_, index) => ringSize - 1 - index));
      faces.push(rings[0].map((_, index) => lastRingStart + index));
    }
    return merge({ vertices: rings.flat(), faces });
  }

  /** @type {typeof globalThis.circle} */
  function circle(radius, { sides = DEFAULT_SIDES, at: centre = [0, 0] } = {}) {
    checkFinite("circle", radius, sides, centre[0], centre[1]);
    return Array.from({ length: sides }, (_, index) => {
      const angle = (2 * Math.PI * index) / Math.floor(sides);
      return [centre[0] + radius * Math.cos(angle), centre[1] + radius * Math.sin(angle)];
    });
  }

  /**
   * Return 1 for a clockwise polygon and -1 for an anticlockwise one, by the shoelace formula.
   * @param {Point[]} polygon
   */
  function getWinding(polygon) {
    let doubleArea = 0;
    polygon.forEach(([x, y], index) => {
      const [previousX, previousY] = polygon[(index || polygon.length) - 1];
      doubleArea = doubleArea + x * previousY - y * previousX;
    });
    return Math.sign(doubleArea);
  }

  /**
   * Return one polygon in which a bridge edge joins each hole to the nearest vertex that has no bridge yet.
   * @param {Point[]} outline
   * @param {Point[][]} holes
   */
  function bridgeHoles(outline, holes) {
    let polygon = outline;
    for (const ring of holes) {
      const hole = getWinding(ring) * getWinding(outline) > 0 ? ring.toReversed() : ring;
      let nearest = { distance: Infinity, i: 0, j: 0 };
      polygon.forEach((vertex, i) => {
        hole.forEach((holeVertex, j) => {
          const distance = Math.hypot(vertex[0] - holeVertex[0], vertex[1] - holeVertex[1]);
          if (distance < nearest.distance && polygon.indexOf(vertex) === polygon.lastIndexOf(vertex)) {
            nearest = { distance, i, j };
          }
        });
      });
      const { i, j } = nearest;
      polygon = [...polygon.slice(0, i + 1), ...hole.slice(j), ...hole.slice(0, j + 1), ...polygon.slice(i)];
    }
    return polygon;
  }

  /** @type {typeof globalThis.extrude} */
  function extrude(outline, depth, { taper = 1, shift = [0, 0], holes = [] } = {}) {
    const [scaleX, scaleY] = typeof taper === "number" ? [taper, taper] : taper;
    checkFinite("extrude", depth, scaleX, scaleY);
    /** @param {Point[]} ring */
    const buildEndRings = (ring) => [
      ring.map(([x, y]) => [x, y, 0]),
      ring.map(([x, y]) => [x * scaleX + shift[0], y * scaleY + shift[1], depth]),
    ];
    const caps = buildEndRings(bridgeHoles(outline, holes)).map((vertices) => ({
      vertices,
      faces: [vertices.map((_, index) => index)],
    }));
    const walls = [outline, ...holes].map((ring) => loft(buildEndRings(ring), { caps: false }));
    return merge(caps, walls);
  }

  /** @type {typeof globalThis.revolve} */
  function revolve(profile, { sides = DEFAULT_SIDES } = {}) {
    const unitCircle = circle(1, { sides });
    const rings = profile.map(([radius, y]) => unitCircle.map(([x, z]) => [radius * x, y, -radius * z]));
    return loft(rings, { caps: false });
  }

  /** @type {typeof globalThis.box} */
  function box(width, height, depth) {
    checkFinite("box", width, height, depth);
    const corners = [
      [-1, -1],
      [1, -1],
      [1, 1],
      [-1, 1],
    ];
    return loft([-1, 1].map((z) => corners.map(([x, y]) => [(x * width) / 2, (y * height) / 2, (z * depth) / 2])));
  }

  /** @type {typeof globalThis.cylinder} */
  function cylinder(radius, height, { top: topRadius = radius, sides = DEFAULT_SIDES } = {}) {
    checkFinite("cylinder", radius, height, topRadius);
    const profile = [
      [0, -height / 2],
      [radius, -height / 2],
      [topRadius, height / 2],
      [0, height / 2],
    ];
    return revolve(profile, { sides });
  }

  /** @type {typeof globalThis.ellipsoid} */
  function ellipsoid(x, y, z, { sides = DEFAULT_SIDES } = {}) {
    checkFinite("ellipsoid", x, y, z);
    const segmentCount = Math.ceil(sides / 2);
    // The radius at each pole must be exactly 0, which Math.sin(Math.PI) is not.
    const profile = Array.from({ length: segmentCount + 1 }, (_, index) => [
      index % segmentCount ? Math.sin((Math.PI * index) / segmentCount) : 0,
      -Math.cos((Math.PI * index) / segmentCount),
    ]);
    return transform(revolve(profile, { sides }), { scale: [x, y, z] });
  }

  /** @type {typeof globalThis.sphere} */
  function sphere(radius, options) {
    return ellipsoid(radius, radius, radius, options);
  }

  /** @type {(a: Point, b: Point) => Point} */
  function computeCrossProduct(a, b) {
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
  }

  /** @param {Point} vector */
  function normalizeVector(vector) {
    return vector.map((value) => value / Math.hypot(...vector));
  }

  /** @type {typeof globalThis.tube} */
  function tube(path, radius, { sides = DEFAULT_TUBE_SIDES } = {}) {
    // The initial normal is arbitrary. Each ring projects the previous normal, so that the tube does not twist.
    let normal = [0.31, 0.57, 0.76];
    const rings = path.map((centre, index) => {
      const previous = path[index - 1] ?? centre;
      const next = path[index + 1] ?? centre;
      const tangent = normalizeVector(next.map((value, axis) => value - previous[axis]));
      const binormal = normalizeVector(computeCrossProduct(tangent, normal));
      normal = computeCrossProduct(binormal, tangent);
      return circle(radius, { sides }).map(([u, v]) =>
        centre.map((value, axis) => value + u * normal[axis] + v * binormal[axis]),
      );
    });
    return loft(rings);
  }

  Object.assign(globalThis, { box, circle, cylinder, ellipsoid, extrude, loft, revolve, sphere, tube });
  Object.assign(globalThis, { deform, merge, mirror, move, transform });
})();
