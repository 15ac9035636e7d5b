// Format numbers and paths for display.

const BYTE_UNITS = ["bytes", "kB", "MB", "GB", "TB"];

/** @type {(count: number, noun: string) => string} */
export const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} value */
export const formatNumber = (value) => value.toLocaleString(undefined, { maximumSignificantDigits: 3 });

/**
 * Round to two decimals, or to three significant digits if that is finer.
 * @param {number} value
 */
export const formatQuantity = (value) =>
  Math.abs(value) < 1
    ? formatNumber(Number(value.toFixed(9)))
    : value.toLocaleString(undefined, { maximumFractionDigits: 2 });

/** @param {number[]} sides In millimetres. */
export const formatDimensions = (sides) => `${sides.map(formatQuantity).join(" × ")} mm`;

/** @param {number} byteCount */
export function formatBytes(byteCount) {
  const exponent = Math.min(Math.floor(Math.log10(Math.max(byteCount, 1)) / 3), BYTE_UNITS.length - 1);
  return `${formatNumber(byteCount / 1000 ** exponent)} ${BYTE_UNITS[exponent]}`;
}

/** @param {string} path */
export const getFileName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @param {string} path */
export const getDirectory = (path) => path.slice(0, path.lastIndexOf("/"));
