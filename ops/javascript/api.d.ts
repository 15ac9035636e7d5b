// The fields of the HTTP API's responses that the page reads. /openapi.json has the complete schemas.

declare namespace Api {
  type Session = { role: "admin" | "read" | null; needs_token: boolean };
  type Filter = {
    name: string;
    type: "string" | "integer";
    label: string;
    description: string;
    choices: string[];
    is_advanced: boolean;
  };

  type Shape = {
    id: number;
    paths: string[];
    extents: number[];
    dimensions: number[] | null;
    copies?: (Shape & { mirrored: boolean })[];
  };
  type Hole = { diameter: number; depth: number; through: boolean };
  type ShapeDetails = Shape & {
    triangles: number;
    points: number;
    area: number;
    unit: string | null;
    upright: number[][];
    volume: number | null;
    holes: Hole[] | null;
  };
  type SearchResult = {
    results: Shape[];
    understood_as?: { kind: string; name: string; filter?: Record<string, string | number | number[]> };
    notes?: string[];
    note_codes?: string[];
  };
  type Likeness = { id: number; parts: Record<string, { share: number }> };

  type Class = { name: string; source: string };
  type Concept = { name: string; filter: string | null; picks: number[] };
  type Proposal = { number: number; thumbnail: string };
  type Parameter = { name: string; low: number; high: number };
  type Preview = {
    name: string;
    domain: Parameter[];
    parameters: Record<string, number>;
    vertices: number[];
    faces: number[];
  };

  type DuplicateMember = {
    id: number;
    file_id: number;
    path: string;
    kept_path: string | null;
    bytes: number;
    relation: string;
    mirrored: boolean;
    scale: number;
    deviation: number;
    note: string | null;
    action: "keep" | "redundant" | "review";
    reason: string;
  };
  type DuplicateGroup = { members: DuplicateMember[]; wasted_bytes: number };
  type DuplicateReport = { groups: DuplicateGroup[]; group_count: number; wasted_bytes: number; unexamined: number };
  type DistinctPair = { id: number; paths: string[] };

  type Activity = { stage: string; done: number; total: number };
  type Root = { path: string; excludes: string[]; reachable: boolean; unavailable_reason: string | null };
  type Status = {
    shapes: number;
    files: number;
    pending: number;
    failed: number;
    missing: number;
    failures: { path: string; error: string }[];
    unsupported: number;
    unsupported_files: { path: string; error: string }[];
    warned: number;
    warnings: { path: string; code: string; message: string }[];
    learned: { shapes: number; missing: number; unavailable: string | null };
    activities: Activity[];
    roots: Root[];
  };
}

declare namespace OpenApi {
  type Schema = {
    $ref?: string;
    type?: string;
    description?: string;
    enum?: string[];
    anyOf?: Schema[];
    items?: Schema;
    properties?: Record<string, Schema>;
  };
  type Body = { content?: Record<string, { schema?: Schema }> };
  type Operation = {
    summary: string;
    description?: string;
    parameters?: { name: string; in: string; schema: Schema; description?: string }[];
    requestBody?: Body;
    responses: Record<string, Body | undefined>;
  };
  type Document = { paths: Record<string, Record<string, Operation>>; components: { schemas: Record<string, Schema> } };
}
