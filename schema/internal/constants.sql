-- Constants that several functions share, or that an inlined SQL function needs. The planner folds each call.

-- The method that fuses every descriptor. The partial index knn_list_stale has the same literal.
CREATE OR REPLACE FUNCTION get_auto_method() RETURNS text LANGUAGE sql IMMUTABLE RETURN 'auto';

-- The descriptor of machine parts. The norm of its rerank vector is the confidence that the shape is such a part.
CREATE OR REPLACE FUNCTION get_edge_method() RETURNS text LANGUAGE sql IMMUTABLE RETURN 'edges';

-- The number of top exact scores that diffusion re-ranks. It is independent of k, so that the results for a smaller k
-- are a prefix of those for a larger one.
CREATE OR REPLACE FUNCTION get_rerank_depth() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 128;

-- The number of neighbours in a knn_list row.
CREATE OR REPLACE FUNCTION get_knn_list_size() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 10;

-- The dimensions of shape_vector.ann_vector.
CREATE OR REPLACE FUNCTION get_ann_dimensions() RETURNS integer LANGUAGE sql IMMUTABLE RETURN 128;

-- The geometric distance (1 - similarity) below which fuse_scores attenuates the other descriptors' weights.
CREATE OR REPLACE FUNCTION get_attenuation_distance() RETURNS double precision LANGUAGE sql IMMUTABLE RETURN 0.15;
