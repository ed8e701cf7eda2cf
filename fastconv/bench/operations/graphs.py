"""The functions of `fastconv.graph`, on grids, bands, random graphs and graphs with hubs."""

import math
import warnings
from dataclasses import dataclass
from functools import partial
from operator import matmul
from typing import Any

import numpy as np
import scipy.sparse

import fastconv

from .. import images
from ..accuracy import Accuracy, Check, Expected, MatrixCheck, widened
from ..case import Case, choice, integer
from ..operation import Backend, Call, Inputs, Operation, Unsupported, Work
from . import _peers
from ._grid import FLOATS, LAYOUT, NUMBERS

POWER_LAW_EXPONENT = 2.5
CHECKED_ROWS = 2048
GRAPH_KEYS = {
    "graph": choice("uniform", "grid", "power-law", "band", "hubs"),
    "nodes": integer(),
    "degree": integer(default=8),
    "format": choice("csr", "csc", "coo", "dense", "bsr", "dia", "lil", "dok"),
    "indices": choice("int32", "int64"),
}
DTYPE = {"dtype": FLOATS}
FEATURE_KEYS = LAYOUT | {
    "dtype": NUMBERS,
    "entries": choice("same", "float64", "int64", "bool"),  # the dtype of A
}
WIDTHS = {
    "features": integer(),
    "outputs": integer(0, minimum=0),
}  # 0 outputs: one for each feature


def _edges(kind: str, nodes: int, degree: int, rng: np.random.Generator) -> np.ndarray:
    """Targets over sources. For an undirected kind, only one direction of each edge."""
    if kind == "band":
        targets = np.repeat(np.arange(nodes), degree)
        return np.stack(
            [targets, (targets + np.tile(rng.integers(-200, 200, degree), nodes)) % nodes]
        )
    if kind == "hubs":  # three nodes receive half of the edges
        pairs = rng.integers(nodes, size=(2, nodes * degree))
        pairs[0, ::2] = rng.choice(pairs[0, :3], len(pairs[0, ::2]))
        return pairs
    if kind == "grid":  # each pixel and its eight neighbours
        width, starts = math.isqrt(nodes), np.arange(nodes)
        pairs = np.hstack(
            [
                np.stack([starts, starts + down * width + across])[
                    :, np.isin(starts % width + across, range(width))
                ]
                for down, across in ((0, 1), (1, -1), (1, 0), (1, 1))
            ]
        )
    else:  # Chung and Lu's model; shuffled, so that the hubs are not neighbours in memory
        skew = 1 if kind == "uniform" else (POWER_LAW_EXPONENT - 1) / (POWER_LAW_EXPONENT - 2)
        ranks = nodes * rng.random((2, nodes * degree // 2)) ** skew
        pairs = rng.permutation(nodes)[ranks.astype(int)]
    return pairs[:, (pairs[0] != pairs[1]) & (pairs[1] < nodes)]


def _result_dtype(case: Case) -> np.dtype:
    return np.result_type(case["dtype"], np.float32)


def _graph(case: Case) -> Any:
    """A, with positive weights. Bands and hubs are directed and may have loops; the others not."""
    rng, nodes, real = np.random.default_rng(0), case["nodes"], np.finfo(_result_dtype(case)).dtype
    pairs = _edges(case["graph"], nodes, case["degree"], rng).astype(case["indices"])
    weights = rng.uniform(0.5, 1.5, len(pairs[0])).astype(real)
    A = scipy.sparse.csr_array((weights, tuple(pairs)), (nodes, nodes))
    if case["graph"] not in ("band", "hubs"):
        A = A + A.T
    if rows := case.params.get("rows"):
        A = A[:rows]
    if (entries := case.params.get("entries", "same")) != "same":
        A = (2 * A).astype(entries)
    if case["format"] == "bsr":
        return A.tobsr(tuple(math.gcd(length, 4) for length in A.shape))
    with warnings.catch_warnings(action="ignore"):  # of a DIA matrix with many diagonals
        return A.toarray() if case["format"] == "dense" else A.asformat(case["format"])


def _normal(case: Case, **shapes: tuple[int, ...]) -> Inputs:
    """X has variance 1, and the weights keep it so."""
    rng, dtype = np.random.default_rng(1), _result_dtype(case)

    def draw(shape: tuple[int, ...]) -> np.ndarray:
        values = rng.standard_normal(shape, np.finfo(dtype).dtype)
        return values + 1j * np.flip(values) if dtype.kind == "c" else values

    X = images.normal_in(draw((case["nodes"], case["features"])), case["dtype"])
    return {"X": X} | {name: draw(shape) / math.sqrt(shape[0]) for name, shape in shapes.items()}


def _work(case: Case, *, flops: float, read: int, written: int) -> Work:
    """Given for each node: flops, and floats beside the matrix."""
    nodes, size = case["nodes"], _result_dtype(case).itemsize
    row = nodes * size if case["format"] == "dense" else case["degree"] * (4 + size)
    return Work(
        flops=nodes * flops, read=nodes * (row + read * size), written=nodes * written * size
    )


def _cast(case: Case, A: Any) -> Any:
    """Peers get A in the features' precision beforehand."""
    return A.astype(np.finfo(_result_dtype(case)).dtype, copy=False)


def _tensors(case: Case, inputs: Inputs) -> list[Any]:
    torch = _peers.torch(case.workers)
    if case["format"] not in ("csr", "dense") or _result_dtype(case).kind == "c":
        raise Unsupported("it is given only CSR and dense matrices, and real features")
    warnings.filterwarnings("ignore", "Sparse")
    A, X, W = _cast(case, inputs["A"]), inputs["X"], inputs["W"]
    if case["format"] == "dense":
        return [torch, *map(torch.from_numpy, (A, X, W))]
    pattern = A.indptr.astype(np.int32), A.indices.astype(np.int32)
    return [
        torch,
        torch.sparse_csr_tensor(*pattern, A.data, A.shape),
        *map(torch.from_numpy, (X, W)),
    ]


def _edge_index(torch: Any, A: Any) -> Any:
    return torch.from_numpy(np.array(A.nonzero()[::-1], np.int64))


def _expect_matrix(matrix: Any, dtype: str) -> Check:
    """For a matrix of positive entries."""
    probe = np.random.default_rng(0).uniform(1, 2, matrix.shape[1])
    product = Expected(values=matrix @ probe, sums=matrix @ probe, dtype=dtype)
    return MatrixCheck(probe=probe, product=product, output_shape=probe.shape)


def _ordered(gather: Any, A: Any, X: Any, W: Any) -> Call:
    """The narrower side goes through A."""
    if X.dtype != W.dtype:
        cast = partial(X.astype if isinstance(X, np.ndarray) else X.to, W.dtype)
        return Call(lambda: _ordered(gather, A, cast(), W).run())
    if A.shape[0] * W.shape[0] < A.shape[1] * W.shape[1]:
        return Call(lambda: gather(A, X) @ W)
    return Call(lambda: gather(A, X @ W))


@dataclass(frozen=True, kw_only=True)
class RowsCheck:
    """Checks some rows in full and every row's sum, since all the outputs may take gigabytes."""

    shape: tuple[int, int]
    rows: np.ndarray
    sample: Expected
    totals: Expected

    def __call__(self, result: Any) -> Accuracy:
        if result.shape != self.shape:
            return Accuracy.faulty(f"the result has shape {result.shape}, not {self.shape}")
        sample = self.sample(result[self.rows]).placed(lambda row, at: (self.rows[row], at))
        return Accuracy.worst(sample, self.totals(np.einsum("ij->i", result)))


class GraphConv(Operation):
    name = "graph_conv"
    title = "Graph convolution, A X W"
    keys = GRAPH_KEYS | WIDTHS | FEATURE_KEYS | {"rows": integer(0, minimum=0)}  # 0: every node's
    axes = "nodes", "features"

    def work(self, case: Case) -> Work:
        features, outputs = case["features"], case["outputs"] or case["features"]
        edges = case["nodes"] if case["format"] == "dense" else case["degree"]
        flops = 2 * (
            edges * case.params.get("hops", 1) * min(features, outputs) + features * outputs
        )
        return _work(case, flops=flops, read=features, written=outputs)

    def inputs(self, case: Case) -> Inputs:
        shape = case["features"], case["outputs"] or case["features"]
        return {"A": _graph(case), **_normal(case, W=shape)}

    def check(self, case: Case, inputs: Inputs) -> Check:
        A, X, W = inputs.values()
        A, W, dtype = widened(scipy.sparse.csr_array(A)), widened(W), _result_dtype(case).name
        rows = np.random.default_rng(0).integers(A.shape[0], size=CHECKED_ROWS)
        rows[0] = np.diff(A.indptr).argmax()
        sources = np.unique(A[rows].indices)
        some, near = A[rows][:, sources], widened(X[sources])
        sample = Expected(values=some @ near @ W, sums=some @ abs(near) @ abs(W), dtype=dtype)
        values, sums = (
            A @ np.einsum("nc,c->n", x, w.sum(axis=1)) for x, w in ((X, W), (abs(X), abs(W)))
        )
        return RowsCheck(
            shape=(A.shape[0], W.shape[1]),
            rows=rows,
            sample=sample,
            totals=Expected(values=values, sums=sums, dtype=dtype),
        )

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        return Call(partial(fastconv.graph.conv, *inputs.values(), workers=case.workers))

    def peers(self) -> list[Backend]:
        order = "The narrower side goes through A."
        return [
            Backend("scipy", self.scipy, note=f"One thread for A, and every thread for W. {order}"),
            Backend("torch", self.torch, note=f"CSR with 32-bit indices. {order}"),
            Backend(
                "torch.reduce", self.reduce, note=f'sparse.mm(reduce="sum"), another loop. {order}'
            ),
            Backend(
                "pyg", self.pyg, note="GCNConv on a CSR tensor, without normalisation or bias."
            ),
        ]

    def scipy(self, case: Case, inputs: Inputs) -> Call:
        return _ordered(matmul, _cast(case, inputs["A"]), inputs["X"], inputs["W"])

    def torch(self, case: Case, inputs: Inputs) -> Call:
        torch, *operands = _tensors(case, inputs)
        return _ordered(torch.mm, *operands)

    def reduce(self, case: Case, inputs: Inputs) -> Call:
        if case["format"] != "csr":
            raise Unsupported("it takes a CSR matrix")
        torch, *operands = _tensors(case, inputs)
        return _ordered(partial(torch.sparse.mm, reduce="sum"), *operands)

    def pyg(self, case: Case, inputs: Inputs) -> Call:
        from torch_geometric.nn import GCNConv

        if case["format"] != "csr" or case["rows"]:
            raise Unsupported("it takes a square CSR matrix")
        _, A, X, W = _tensors(case, inputs)
        layer = GCNConv(*W.shape, normalize=False, bias=False).to(W.dtype)
        layer.lin.weight.copy_(W.T)
        return Call(lambda: layer(X.to(W.dtype), A))


class GraphGcn(GraphConv):
    name = "graph_gcn"
    title = "Graph convolution with normalisation"
    keys = GRAPH_KEYS | WIDTHS | FEATURE_KEYS | {"hops": integer(default=1)}

    def keywords(self, case: Case) -> dict[str, Any]:
        return {"hops": case["hops"]}

    def check(self, case: Case, inputs: Inputs) -> Check:
        A, X, W = map(widened, inputs.values())
        values, sums = (_propagate(A, Z, case["hops"]) for Z in (X @ W, abs(X) @ abs(W)))
        return Expected(values=values, sums=sums, dtype=_result_dtype(case).name)

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        return Call(
            partial(fastconv.graph.gcn, *inputs.values(), hops=case["hops"], workers=case.workers)
        )

    def peers(self) -> list[Backend]:
        return [Backend("scipy", self.scipy, note="Scales the entries in place; one thread for A.")]

    def scipy(self, case: Case, inputs: Inputs) -> Call:
        gather = partial(_propagate, hops=case["hops"])
        return _ordered(gather, _cast(case, inputs["A"]), inputs["X"], inputs["W"])


def _propagate(A: Any, X: np.ndarray, hops: int) -> np.ndarray:
    normalized = _scipy_normalize_in_place(A)
    for _ in range(hops):
        X = normalized @ X
    return X


def _scipy_normalize(A: Any) -> Any:
    A = scipy.sparse.csr_array(A)
    looped = A + scipy.sparse.diags_array((A.diagonal() == 0).astype(A.dtype))
    scales = scipy.sparse.diags_array(looped.sum(axis=1) ** -0.5)
    return scales @ looped @ scales


def _scipy_normalize_in_place(A: Any) -> Any:
    A = scipy.sparse.csr_array(A)
    looped = A + scipy.sparse.diags_array((A.diagonal() == 0).astype(A.dtype), format="csr")
    scales = (looped @ np.ones(A.shape[0], A.dtype)) ** -0.5
    looped.data *= scales.take(looped.indices)
    looped.data *= np.repeat(scales, np.diff(looped.indptr))
    return looped


class GraphNormalize(Operation):
    name = "graph_normalize"
    title = "Graph normalisation"
    keys = GRAPH_KEYS | DTYPE
    axes = "nodes", "graph"

    def work(self, case: Case) -> Work:
        return _work(case, flops=3 * case["degree"], read=0, written=2 * case["degree"])

    def inputs(self, case: Case) -> Inputs:
        return {"A": _graph(case)}

    def fresh(self, inputs: Inputs) -> Inputs:
        name = "A" if "A" in inputs else "weights"
        return {name: 3 * inputs[name]}

    def check(self, case: Case, inputs: Inputs) -> Check:
        return _expect_matrix(_scipy_normalize(widened(inputs["A"])), case["dtype"])

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        run = partial(fastconv.graph.normalize, inputs["A"], workers=case.workers)
        return Call(run, collect=scipy.sparse.csr_array)

    def peers(self) -> list[Backend]:
        def way(run: Any, case: Case, inputs: Inputs) -> Call:
            return Call(partial(run, inputs["A"]), collect=scipy.sparse.csr_array)

        return [
            Backend(
                "scipy", partial(way, _scipy_normalize), note="D @ (A + I) @ D, on one thread."
            ),
            Backend(
                "scipy.inplace", partial(way, _scipy_normalize_in_place), note="Scales its data."
            ),
            Backend("pyg", self.pyg, note="gcn_norm on an edge list, which it does not sort."),
        ]

    def pyg(self, case: Case, inputs: Inputs) -> Call:
        from torch_geometric.nn.conv.gcn_conv import gcn_norm

        def collect(result: Any) -> Any:
            (sources, targets), weights = (part.numpy() for part in result)
            return scipy.sparse.coo_array((weights, (targets, sources)))

        if case["format"] not in ("csr", "coo"):
            raise Unsupported("its edge list stands for a CSR or COO matrix")
        torch, A = _peers.torch(case.workers), inputs["A"]
        edges, weights = _edge_index(torch, A), torch.from_numpy(A.data)
        return Call(partial(gcn_norm, edges, weights, case["nodes"]), collect=collect)


def _scipy_adjacency(edges: np.ndarray, nodes: int, weights: np.ndarray, undirected: bool) -> Any:
    if undirected:
        mirrored = edges[0] != edges[1]
        edges, weights = (
            np.hstack([edges, edges[::-1, mirrored]]),
            np.append(weights, weights[mirrored]),
        )
    return scipy.sparse.csr_array((weights, (edges[1], edges[0])), (nodes, nodes))


class GraphAdjacency(GraphNormalize):
    name = "graph_adjacency"
    title = "A matrix from a list of edges"
    keys = GRAPH_KEYS | DTYPE | {"format": choice("csr"), "edges": choice("directed", "undirected")}

    def inputs(self, case: Case) -> Inputs:
        """The graph's edges in any order, some of them repeated."""
        A = _graph(case).tocoo()
        chosen = np.random.default_rng(0).integers(A.nnz, size=A.nnz)
        edges, undirected = np.stack([A.col[chosen], A.row[chosen]]), case["edges"] == "undirected"
        return {
            "edges": edges,
            "nodes": case["nodes"],
            "weights": A.data[chosen],
            "undirected": undirected,
        }

    def check(self, case: Case, inputs: Inputs) -> Check:
        matrix = _scipy_adjacency(**inputs | {"weights": widened(inputs["weights"])})
        return _expect_matrix(matrix, case["dtype"])

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        *arguments, undirected = inputs.values()
        run = partial(
            fastconv.graph.adjacency, *arguments, undirected=undirected, workers=case.workers
        )
        return Call(run, collect=scipy.sparse.csr_array)

    def peers(self) -> list[Backend]:
        def prepare(case: Case, inputs: Inputs) -> Call:
            return Call(partial(_scipy_adjacency, **inputs), collect=scipy.sparse.csr_array)

        return [Backend("scipy", prepare, note="csr_array from coordinates; one thread.")]


class GraphAttention(Operation):
    name = "graph_attention"
    title = "Graph attention"
    keys = GRAPH_KEYS | {"features": integer(), "heads": integer(8)} | FEATURE_KEYS
    axes = "nodes", "features"

    def validate(self, case: Case) -> None:
        if case["features"] % case["heads"]:
            raise ValueError("the heads must share the features equally")
        if _result_dtype(case).kind == "c":
            raise ValueError("scores must be real")

    def work(self, case: Case) -> Work:
        features = case["features"]
        flops = 2 * features * (features + case["degree"] + 1)
        return _work(case, flops=flops, read=features, written=features)

    def footprint(self, case: Case) -> int:
        return 12 * self.work(case).read

    def inputs(self, case: Case) -> Inputs:
        head = case["heads"], case["features"] // case["heads"]
        dense = _normal(case, W=(case["features"], *head), a_source=head, a_target=head)
        return {"A": _graph(case), **dense}

    def check(self, case: Case, inputs: Inputs) -> Check:
        A, X, W, a_source, a_target = map(widened, inputs.values())
        A = scipy.sparse.csr_array(A)  # whose sums drop the zeros that pad a BSR matrix
        edges, values, sums = scipy.sparse.coo_array(A + scipy.sparse.eye_array(len(X))), [], []
        for head, weights in enumerate(W.swapaxes(0, 1)):
            mixed = X @ weights
            scores = (mixed @ a_target[head])[edges.row] + (mixed @ a_source[head])[edges.col]
            edges.data = np.exp(np.maximum(scores, 0.2 * scores))
            totals = edges.sum(axis=1)[:, None]
            values.append(edges @ mixed / totals)
            sums.append(edges @ (abs(X) @ abs(weights)) / totals)
        return Expected(
            values=np.hstack(values), sums=np.hstack(sums), dtype=_result_dtype(case).name
        )

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        return Call(partial(fastconv.graph.gat, *inputs.values(), workers=case.workers))

    def peers(self) -> list[Backend]:
        return [
            Backend("pyg", self.pyg, note="GATConv on an edge list, without bias or gradients.")
        ]

    def pyg(self, case: Case, inputs: Inputs) -> Call:
        from torch_geometric.nn import GATConv

        torch, (A, *dense) = _peers.torch(case.workers), inputs.values()
        X, W, a_source, a_target = map(torch.from_numpy, dense)
        layer = GATConv(len(W), W.shape[2], W.shape[1], bias=False).to(W.dtype)
        layer.lin.weight.copy_(W.flatten(1).T)
        layer.att_src.copy_(a_source)
        layer.att_dst.copy_(a_target)
        edges = _edge_index(torch, A)
        return Call(lambda: layer(X.to(W.dtype), edges))


OPERATIONS = [GraphConv(), GraphGcn(), GraphNormalize(), GraphAdjacency(), GraphAttention()]
