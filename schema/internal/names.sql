-- Normalization and tokenization of class names, paths and query text.

-- The comparison key of a name. It ignores letter case, spacing, punctuation and English plurals.
CREATE OR REPLACE FUNCTION normalize_name(name text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN regexp_replace(regexp_replace(regexp_replace(regexp_replace(
    btrim(regexp_replace(lower(normalize(name, NFKC)), '[[:space:][:punct:]]+', ' ', 'g')),
    '(?<=\w\w)(ies?|ys?)\M', 'i', 'g'),
    '(?<=\w\w)(ves?|fe)\M', 'f', 'g'),
    '(?<=\w[sxzo]|ch|sh)es?\M', '', 'g'),
    '(?<=\w[^s ])s\M', '', 'g');

-- Also splits between a digit and a letter: "M8x20" becomes "m8 x20", in paths and in queries.
CREATE OR REPLACE FUNCTION normalize_terms(name text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN normalize_name(regexp_replace(name COLLATE "default", '(?<=\d)(?=[[:alpha:]])', ' ', 'g'));

-- The terms of a name as written, and split at camel case and digits: "CableClip2" adds "cable", "clip" and "2".
CREATE OR REPLACE FUNCTION build_name_terms(name text) RETURNS tsvector
LANGUAGE sql IMMUTABLE
RETURN to_tsvector('simple', normalize_terms(name) || ' ' || normalize_terms(regexp_replace(
    name COLLATE "default",
    '(?<=[[:lower:]])(?=[[:upper:]])|(?<=[[:upper:]])(?=[[:upper:]][[:lower:]])|(?<=[[:alpha:]])(?=\d)', ' ', 'g')));

-- The file name without its extension.
CREATE OR REPLACE FUNCTION get_stem(path text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN substring(path FROM '([^/]*)\.[^./]*$');

-- The value of file.path_terms. Terms of the stem have the weight A.
CREATE OR REPLACE FUNCTION build_path_terms(path text) RETURNS tsvector
LANGUAGE sql IMMUTABLE
RETURN setweight(build_name_terms(coalesce(get_stem(path), '')), 'A') || build_name_terms(path);

-- Matches the paths that contain every term of `query_text`, apart from a leading article.
CREATE OR REPLACE FUNCTION build_terms_query(query_text text) RETURNS tsquery
LANGUAGE sql IMMUTABLE
RETURN plainto_tsquery('simple', regexp_replace(normalize_terms(query_text), '^(an?|the) ', ''));
