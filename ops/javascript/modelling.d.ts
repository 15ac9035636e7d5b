// The globals that modelling.js gives to generator scripts. docs/generators.md describes them.

/** `[x, y]` or `[x, y, z]`. It is not a tuple, because TypeScript infers arrays for a script's literals. */
type Point = number[];
type FaceSet = { vertices: Point[]; faces: number[][] };
/** A flat list is read as triples. */
type FaceSetInput = { vertices: Point[] | number[]; faces: number[][] | number[] };
type Shape = FaceSetInput | Shape[];
type RoundOptions = { sides?: number };

declare function box(width: number, height: number, depth: number): FaceSet;
declare function circle(radius: number, options?: RoundOptions & { at?: Point }): Point[];
declare function cylinder(radius: number, height: number, options?: RoundOptions & { top?: number }): FaceSet;
declare function deform(shape: Shape, mapVertex: (vertex: Point) => Point): FaceSet;
declare function ellipsoid(x: number, y: number, z: number, options?: RoundOptions): FaceSet;
declare function extrude(
  outline: Point[],
  depth: number,
  options?: { taper?: number | Point; shift?: Point; holes?: Point[][] },
): FaceSet;
declare function loft(rings: Point[][], options?: { closed?: boolean; caps?: boolean }): FaceSet;
declare function merge(...shapes: Shape[]): FaceSet;
declare function mirror(shape: Shape, axis: "x" | "y" | "z"): FaceSet;
declare function move(shape: Shape, x: number, y: number, z: number): FaceSet;
declare function revolve(profile: Point[], options?: RoundOptions): FaceSet;
declare function sphere(radius: number, options?: RoundOptions): FaceSet;
declare function transform(shape: Shape, options: { scale?: number | Point; rotate?: Point; move?: Point }): FaceSet;
declare function tube(path: Point[], radius: number, options?: RoundOptions): FaceSet;
