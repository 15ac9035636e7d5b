-- The prefilter: approximate nearest neighbour (ANN) search for the candidates that are then scored exactly.

-- A query for the ANN vectors of a vector space or, if `space_id` is NULL, for the fused vectors of an index version.
-- Each has a partial HNSW index, which the planner uses only if the id is a literal.
CREATE OR REPLACE FUNCTION build_ann_vector_query(version_id integer, space_id integer) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN coalesce(
    'SELECT shape_id, coalesce(ann_vector, rerank_vector)::halfvec(' || get_ann_dimensions()::text || ') AS ann_vector '
        || 'FROM shape_vector WHERE vector_space_id = ' || space_id::text,
    'SELECT shape_id, ann_vector FROM fused_vector WHERE index_version_id = ' || version_id::text);

-- The ids of the counts[i] shapes nearest to each probes[i] that match `filter`, by HNSW search with post-filtering.
-- NULL if matches near a probe are much rarer than `selectivity` predicts, since recall is low that deep in a scan.
CREATE OR REPLACE FUNCTION find_nearest_by_index(
    vector_query text, probes halfvec[], counts integer[], filter jsonb, selectivity double precision)
RETURNS bigint[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
SET enable_sort = off SET hnsw.ef_search = 40 SET hnsw.iterative_scan = relaxed_order SET hnsw.max_scan_tuples = 200000
SET hnsw.scan_mem_multiplier = 8 AS $$
DECLARE
    min_ef_search constant integer := 32;
    max_ef_search constant integer := 1000;
    -- Limits on the scan depth, as multiples of the depth that `selectivity` predicts: for all of the matches,
    -- and for the first head_count.
    max_depth_ratio constant integer := 2;
    max_head_depth_ratio constant integer := 3;
    head_count constant integer := 16;
    query constant text := format($query$
        SELECT array_agg(shape_id), array_agg(depth) FROM (
            SELECT * FROM (
                SELECT shape_id, row_number() OVER (ROWS UNBOUNDED PRECEDING) AS depth
                FROM (SELECT shape_id FROM (%s) AS vectors ORDER BY ann_vector <#> $1 LIMIT $4) AS nearest
            ) AS candidate WHERE true %s LIMIT $2) AS matches$query$, vector_query, build_filter_clause(filter));
    match_ids bigint[];
    depths bigint[];
    nearest_ids bigint[] := '{}';
BEGIN
    FOR i IN 1..cardinality(probes) LOOP
        PERFORM set_config('hnsw.ef_search',
            least(greatest(counts[i] / selectivity, min_ef_search), max_ef_search)::integer::text, true);
        EXECUTE query INTO match_ids, depths
        USING probes[i], counts[i], filter, (max_depth_ratio * counts[i] / selectivity)::bigint;
        IF depths[counts[i]] IS NULL OR depths[head_count] > max_head_depth_ratio * head_count / selectivity THEN
            RETURN NULL;
        END IF;
        nearest_ids := nearest_ids || match_ids;
    END LOOP;
    RETURN nearest_ids;
END $$;

-- The ids of the counts[i] shapes nearest to each probes[i] among `shape_ids`, by exhaustive search.
CREATE OR REPLACE FUNCTION find_nearest_by_sorting(
    vector_query text, probes halfvec[], counts integer[], shape_ids bigint[])
RETURNS bigint[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET jit = off SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
DECLARE
    nearest_ids bigint[];
BEGIN
    EXECUTE format($query$
        WITH candidate AS %s (SELECT * FROM (%s) AS vectors WHERE shape_id = ANY((SELECT $3)::bigint[]) OFFSET 0)
        SELECT ARRAY(
            SELECT shape_id FROM unnest($1, $2) AS request (probe, count),
            LATERAL (SELECT shape_id FROM candidate ORDER BY ann_vector <#> probe, shape_id LIMIT count) AS nearest)
        $query$, CASE WHEN cardinality(probes) > 1 THEN 'MATERIALIZED' END, vector_query)
    INTO nearest_ids USING probes, counts, shape_ids;
    RETURN nearest_ids;
END $$;

-- The ids of the `candidate_count` shapes nearest to the centroid of `examples`, and of as many again divided among
-- the examples. Geometry and the learned embedding are searched separately, and several geometric descriptors
-- through their fused vectors.
CREATE OR REPLACE FUNCTION find_candidates(examples shape_vector[], candidate_count integer, filter jsonb)
RETURNS bigint[]
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT AS $$
DECLARE
    -- The cost of a row in an HNSW scan, relative to a row in a sort.
    index_row_cost constant integer := 6;
    min_count_per_example constant integer := 16;
    -- A sort of n shapes keeps sort_count_factor * sqrt(n) of them, up to max_sort_count.
    sort_count_factor constant integer := 4;
    max_sort_count constant integer := 1500;
    selectivity double precision := 1;
    space record;
    vector_query text;
    probes halfvec[];
    counts integer[];
    filtered_ids bigint[];
    nearest_ids bigint[];
    candidate_ids bigint[] := '{}';
BEGIN
    IF filter IS NOT NULL AND examples <> '{}' THEN
        selectivity := estimate_selectivity(filter);
        -- A sort reads selectivity * shape count rows, and an HNSW scan candidate_count / selectivity.
        IF selectivity ^ 2 * get_row_count('shape') <= index_row_cost * candidate_count THEN
            filtered_ids := list_filtered_ids(filter);
        END IF;
    END IF;
    FOR space IN
        SELECT index_version_id, CASE WHEN min(id) = max(id) THEN min(id) END AS single_space_id,
               array_agg(coalesce(ann_vector, rerank_vector)) AS ann_vectors
        FROM unnest(examples) JOIN vector_space ON id = vector_space_id GROUP BY index_version_id, NOT is_geometric
    LOOP
        vector_query := build_ann_vector_query(space.index_version_id, space.single_space_id);
        probes := space.ann_vectors;
        -- During a backfill, requesting more vectors than the space has would fall back to sorting the whole library.
        counts := ARRAY[least(candidate_count, nullif(get_vector_count(space.single_space_id), 0))];
        IF space.single_space_id IS NULL THEN
            probes := ARRAY(SELECT ann_vector FROM fuse_vectors(examples, space.index_version_id));
        END IF;
        IF cardinality(probes) > 1 THEN
            counts := counts || array_fill(
                greatest(candidate_count / cardinality(probes), min_count_per_example), ARRAY[cardinality(probes)]);
            probes := (SELECT avg(probe) FROM unnest(probes) AS probe) || probes;
        END IF;
        IF filtered_ids IS NULL THEN
            nearest_ids := find_nearest_by_index(vector_query, probes, counts, filter, selectivity);
        END IF;
        IF nearest_ids IS NULL OR filtered_ids IS NOT NULL THEN
            filtered_ids := coalesce(filtered_ids, list_filtered_ids(filter));
            -- Among shapes that are all far from the query, geometry and the learned embedding agree less.
            counts[1] := greatest(
                candidate_count, least(sort_count_factor * sqrt(cardinality(filtered_ids)), max_sort_count));
            nearest_ids := find_nearest_by_sorting(vector_query, probes, counts, filtered_ids);
        END IF;
        candidate_ids := candidate_ids || nearest_ids;
    END LOOP;
    RETURN ARRAY(SELECT DISTINCT unnest(candidate_ids));
END $$;
