"""The two SigLIP towers (Zhai, Mustafa, Kolesnikov and Beyer 2023) as ONNX graphs, from the published weights.

Two optimisations reduce CPU time:
- Matrix products are quantised to 8 bits. The residual stream has outlier channels, so it is first rotated, which
  distributes them over all channels and preserves the output (Ashkboos et al. 2024, QuaRot).
- Similar image tokens are merged in each layer (Bolya et al. 2023, Token Merging). Background patches cannot be
  pruned instead, because the model stores global state in some of them.
"""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from shapedex.arrays import Array
from shapedex.embedding.siglip.constants import DIMENSIONS, IMAGE_SIZE, TEXT_TOKENS
from shapedex.embedding.siglip.graph import GraphBuilder

_PATCH_PIXELS, _LAYER_COUNT, _HEAD_COUNT = 16, 12, 12
_PATCH_COUNT = (IMAGE_SIZE // _PATCH_PIXELS) ** 2
_LAYER_NORM_EPSILON = 1e-6
# 7-bit weights: with 8 bits, the pairwise multiply-add of AVX2 can saturate.
_MAX_QUANTIZED_WEIGHT = 63

# Returns a published tensor by name.
type WeightLoader = Callable[[str], Array]


def build_image_tower(
    weights: WeightLoader, quantised: bool, tokens_after: Sequence[int] = (_PATCH_COUNT,) * _LAYER_COUNT
) -> bytes:
    """Return the ONNX model from `(batch, 224, 224, 3) uint8` images to `(batch, 768)` embeddings.

    `quantised` selects 8-bit matrix products. `tokens_after` is the token count after each layer.
    """
    tower = _TowerBuilder(lambda name: weights(f"vision_model.{name}"), quantised)
    graph, patches_per_side = tower.graph, IMAGE_SIZE // _PATCH_PIXELS
    pixels = graph("Cast", graph.add_input(np.uint8, [IMAGE_SIZE, IMAGE_SIZE, 3]), to=TensorProto.FLOAT)
    patches = graph(
        "Transpose",
        graph("Reshape", pixels, [0, patches_per_side, _PATCH_PIXELS, patches_per_side, 3 * _PATCH_PIXELS]),
        perm=[0, 1, 3, 2, 4],
    )
    patches = graph("Sub", graph("Div", graph("Reshape", patches, [0, _PATCH_COUNT, -1]), 127.5), 1.0)
    kernel = tower.load_weight("embeddings.patch_embedding.weight").transpose(2, 3, 1, 0).reshape(-1, DIMENSIONS)
    offsets = tower.load_weight("embeddings.patch_embedding.bias") + tower.load_weight(
        "embeddings.position_embedding.weight"
    )
    x = graph("Add", graph("MatMul", patches, kernel @ tower.rotation), offsets @ tower.rotation)

    # (batch, 1, tokens): the number of patches merged into each token.
    token_sizes = graph(
        "Expand", np.ones((1, 1, _PATCH_COUNT)), graph("Concat", graph("Shape", x, end=1), [1, 1], axis=0)
    )
    for layer, (input_count, output_count) in enumerate(zip([_PATCH_COUNT, *tokens_after], tokens_after, strict=False)):
        x, keys = tower.add_self_attention(x, layer, token_sizes)
        if output_count < input_count:
            x, token_sizes = _merge_tokens(
                graph, x, token_sizes, graph("ReduceMean", keys, [1], keepdims=0), input_count, output_count
            )
        x = tower.add_feed_forward(x, layer)
    return graph.serialize(_add_attention_pooling(tower, x, token_sizes))


def build_text_tower(weights: WeightLoader, quantised: bool) -> bytes:
    """Return the ONNX model from `(batch, 64) int64` token ids to `(batch, 768)` embeddings."""
    tower = _TowerBuilder(lambda name: weights(f"text_model.{name}"), quantised)
    graph = tower.graph
    embeddings = (tower.load_weight("embeddings.token_embedding.weight") @ tower.rotation).astype(np.float16)
    x = graph("Cast", graph("Gather", embeddings, graph.add_input(np.int64, [TEXT_TOKENS])), to=TensorProto.FLOAT)
    x = graph("Add", x, tower.load_weight("embeddings.position_embedding.weight") @ tower.rotation)
    for layer in range(_LAYER_COUNT):
        x = tower.add_feed_forward(tower.add_self_attention(x, layer)[0], layer)
    last_token = tower.add_layer_norm(graph("Gather", x, TEXT_TOKENS - 1, axis=1))
    return graph.serialize(
        tower.add_float_linear(last_token, *tower.fold_layer_norm("final_layer_norm", *tower.load_affine("head")))
    )


def _sample_quarot_rotation() -> Array:
    """Return a fixed random orthogonal matrix that preserves the all-ones vector, so it commutes with layer norm."""
    rng = np.random.RandomState(0)
    source, target = (
        np.linalg.qr(np.column_stack([np.ones(DIMENSIONS), rng.normal(size=(DIMENSIONS, DIMENSIONS - 1))]))[0]
        for _ in range(2)
    )
    return np.asarray(source @ target.T, np.float32)


class _TowerBuilder:
    def __init__(self, weights: WeightLoader, quantised: bool) -> None:
        self.graph, self.load_weight, self.quantised = GraphBuilder(), weights, quantised
        self.rotation = _sample_quarot_rotation()

    def load_affine(self, name: str) -> tuple[Array, Array]:
        return self.load_weight(f"{name}.weight").T, self.load_weight(f"{name}.bias")

    def fold_layer_norm(self, norm_name: str, matrix: Array, bias: Array) -> tuple[Array, Array]:
        """Fold the inverse rotation, and the scale and shift of layer norm `norm_name`, into `matrix` and `bias`."""
        scale, shift = self.load_affine(norm_name)
        return self.rotation.T @ (scale[:, None] * matrix), bias + shift @ matrix

    def add_layer_norm(self, x: str) -> str:
        return self.graph("LayerNormalization", x, np.ones(DIMENSIONS), epsilon=_LAYER_NORM_EPSILON)

    def add_float_linear(self, x: str, matrix: Array, bias: Array) -> str:
        return self.graph("Add", self.graph("MatMul", x, matrix), bias)

    def add_linear(self, x: str, matrix: Array, bias: Array | None = None) -> str:
        bias = np.zeros(matrix.shape[1]) if bias is None else bias
        if not self.quantised:
            return self.add_float_linear(x, matrix, bias)
        scales = np.abs(matrix).max(axis=0) / _MAX_QUANTIZED_WEIGHT
        quantized_matrix = np.rint(matrix / scales).astype(np.int8)
        return self.graph("com.microsoft.DynamicQuantizeMatMul", x, quantized_matrix, scales, "", bias)

    def add_self_attention(self, x: str, layer: int, token_sizes: str | None = None) -> tuple[str, str]:
        """Return the residual stream `x` after the attention block of `layer`, and the attention keys."""
        name, normalized = f"encoder.layers.{layer}", self.add_layer_norm(x)
        queries, keys, values = (
            self.split_heads(self.add_linear(normalized, *self.fold_layer_norm(f"{name}.layer_norm1", *affine)))
            for affine in (self.load_affine(f"{name}.self_attn.{part}_proj") for part in "qkv")
        )
        matrix, bias = self.load_affine(f"{name}.self_attn.out_proj")
        residual = self.add_linear(
            self.add_attention(queries, keys, values, token_sizes), matrix @ self.rotation, bias @ self.rotation
        )
        return self.graph("Add", x, residual), keys

    def split_heads(self, x: str) -> str:
        return self.graph("Transpose", self.graph("Reshape", x, [0, 0, _HEAD_COUNT, -1]), perm=[0, 2, 1, 3])

    def add_attention(self, queries: str, keys: str, values: str, token_sizes: str | None) -> str:
        """Add scaled dot-product attention, proportional to `token_sizes` if given, and concatenate the heads."""
        graph = self.graph
        logits = graph(
            "Div",
            graph("MatMul", queries, graph("Transpose", keys, perm=[0, 1, 3, 2])),
            np.sqrt(DIMENSIONS / _HEAD_COUNT),
        )
        if token_sizes:
            logits = graph("Add", logits, graph("Unsqueeze", graph("Log", token_sizes), [1]))
        attended = graph("Transpose", graph("MatMul", graph("Softmax", logits), values), perm=[0, 2, 1, 3])
        return graph("Reshape", attended, [0, 0, -1])

    def add_feed_forward(self, x: str, layer: int) -> str:
        graph, name = self.graph, f"encoder.layers.{layer}"
        up_projection = self.fold_layer_norm(f"{name}.layer_norm2", *self.load_affine(f"{name}.mlp.fc1"))
        hidden = graph("com.microsoft.FastGelu", self.add_linear(self.add_layer_norm(x), *up_projection))
        # Scale per token, or a few outlier tokens would consume the whole quantisation range.
        token_scales = graph("Max", graph("ReduceMax", hidden, [-1]), 1.0)
        matrix, bias = self.load_affine(f"{name}.mlp.fc2")
        residual = graph(
            "Mul", self.add_linear(graph("Div", hidden, token_scales), matrix @ self.rotation), token_scales
        )
        return graph("Add", x, graph("Add", residual, bias @ self.rotation))


def _merge_tokens(
    graph: GraphBuilder, x: str, token_sizes: str, keys: str, input_count: int, output_count: int
) -> tuple[str, str]:
    """Bipartite soft matching: average the best-matched even tokens into their most similar odd tokens."""
    even, odd, merge_count = np.arange(0, input_count, 2), np.arange(1, input_count, 2), input_count - output_count
    keys = graph("LpNormalization", keys)
    similarities = graph(
        "MatMul",
        graph("Gather", keys, even, axis=1),
        graph("Transpose", graph("Gather", keys, odd, axis=1), perm=[0, 2, 1]),
    )
    order = graph.add_node(2, "TopK", graph("ReduceMax", similarities, [-1], keepdims=0), [len(even)])[1]
    ranks = graph.add_node(2, "TopK", order, [len(even)], largest=0)[1]
    best_matches = graph("ArgMax", similarities, axis=-1, keepdims=0)
    destinations = graph(
        "Where", graph("Less", ranks, merge_count), best_matches, graph("Add", ranks, len(odd) - merge_count)
    )
    # Odd tokens keep their order, and the unmerged even tokens follow them.
    destinations = graph("Gather", destinations, np.arange(input_count) // 2, axis=1)
    destinations = graph("Where", np.arange(input_count) % 2 == 0, destinations, np.arange(input_count) // 2)
    merge_weights = graph(
        "Mul",
        graph(
            "Cast",
            graph("Equal", graph("Unsqueeze", destinations, [1]), np.arange(output_count)[:, None]),
            to=TensorProto.FLOAT,
        ),
        token_sizes,
    )
    merged_sizes = graph("ReduceSum", merge_weights, [-1])
    return graph("MatMul", graph("Div", merge_weights, merged_sizes), x), graph(
        "Transpose", merged_sizes, perm=[0, 2, 1]
    )


def _add_attention_pooling(tower: _TowerBuilder, x: str, token_sizes: str) -> str:
    graph, normalized = tower.graph, tower.add_layer_norm(x)
    matrices, biases = (np.split(tower.load_weight(f"head.attention.in_proj_{part}"), 3) for part in ("weight", "bias"))
    probe = tower.split_heads(graph("Identity", tower.load_weight("head.probe") @ matrices[0].T + biases[0]))
    keys, values = (
        tower.split_heads(
            tower.add_linear(normalized, *tower.fold_layer_norm("post_layernorm", matrices[part].T, biases[part]))
        )
        for part in (1, 2)
    )
    pooled = graph("Squeeze", tower.add_attention(probe, keys, values, token_sizes), [1])
    pooled = tower.add_float_linear(pooled, *tower.load_affine("head.attention.out_proj"))
    normalized = graph("LayerNormalization", pooled, *tower.load_affine("head.layernorm"), epsilon=_LAYER_NORM_EPSILON)
    hidden = graph("com.microsoft.FastGelu", tower.add_float_linear(normalized, *tower.load_affine("head.mlp.fc1")))
    return graph("Add", pooled, tower.add_float_linear(hidden, *tower.load_affine("head.mlp.fc2")))
