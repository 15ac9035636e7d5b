// The entry points that host.py calls. Validation happens here, so that errors can quote the script's values.
(() => {
  const MAX_PARAMETERS = 256;
  const MAX_FACES = 200_000;
  // The MINSTD generator of Park and Miller.
  const RANDOM_MODULUS = 2_147_483_647;
  const RANDOM_MULTIPLIER = 48_271;
  // Captured now, because a script may redefine it.
  const { merge } = globalThis;

  /**
   * @param {string} functionName
   * @returns {(...args: unknown[]) => unknown}
   */
  function getScriptFunction(functionName) {
    // biome-ignore lint: indirect eval also finds a top-level const, which is not a property of globalThis.
    const scriptFunction = (0, eval)(`typeof ${functionName} === "function" && ${functionName}`);
    if (!scriptFunction) throw new TypeError(`the script must define a function ${functionName}()`);
    return scriptFunction;
  }

  /**
   * Replace `Math.random` with a deterministic generator.
   * @param {string} seed
   */
  function seedRandom(seed) {
    let state = 1;
    for (const character of seed) state = ((state * 31 + character.charCodeAt(0)) % (RANDOM_MODULUS - 1)) + 1;
    Math.random = () => {
      state = (state * RANDOM_MULTIPLIER) % RANDOM_MODULUS;
      return (state - 1) / (RANDOM_MODULUS - 1);
    };
  }

  /** Return JSON of the class name and of `[low, high, name]` for each parameter. */
  function getMetadata() {
    const name = getScriptFunction("shapeName")();
    const ranges = getScriptFunction("shapeDomain")();
    getScriptFunction("shape");
    if (typeof name !== "string") throw new TypeError(`shapeName() must return a string, not ${typeof name}`);
    if (!Array.isArray(ranges) || ranges.length > MAX_PARAMETERS) {
      throw new TypeError(`shapeDomain() must return an array of up to ${MAX_PARAMETERS} [low, high] pairs`);
    }
    const parameterNames = new Set();
    const domain = Array.from(ranges, (range, index) => {
      const [low, high, parameterName = `p${index}`] = Array.isArray(range) ? range : [];
      if (![low, high, high - low].every(Number.isFinite) || low > high || parameterNames.has(parameterName)) {
        throw new RangeError(
          `shapeDomain()[${index}] must be [low, high] or [low, high, "unique name"] with low <= high, not [${range}]`,
        );
      }
      parameterNames.add(parameterName);
      return [low, high, parameterName];
    });
    return JSON.stringify({ name, domain });
  }

  /**
   * Return JSON of the polygon mesh that `shape(parameters)` builds.
   * @param {number[]} parameters
   */
  function buildMesh(parameters) {
    seedRandom(JSON.stringify(parameters));
    const { vertices, faces } = merge(/** @type {Shape} */ (getScriptFunction("shape")(parameters)));
    if (faces.length > MAX_FACES)
      throw new RangeError(`the shape has ${faces.length} faces; the limit is ${MAX_FACES}`);
    return JSON.stringify({ vertices, indices: faces.flat(), faceSizes: faces.map((face) => face.length) });
  }

  seedRandom("");
  Object.assign(globalThis, { __getMetadata: getMetadata, __buildMesh: buildMesh });
})();
