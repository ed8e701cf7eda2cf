"""A X W, normalisation and attention, on grids, random graphs and graphs with hubs."""

import functools
import math
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

import fastconv

from ..accuracy import Accuracy, Check, Expected, MatrixCheck
from ..case import Case, choice, integer
from ..operation import Backend, Call, Inputs, Operation, Work
from . import _peers
from ._grid import FLOATS

DEGREE = 8
POWER_LAW_EXPONENT = 2.5
CHECKED_ROWS = 2048
GRAPH_KEYS = {"graph": choice("uniform", "grid", "power-law"), "nodes": integer()}
DTYPE = {"dtype": FLOATS}


@functools.lru_cache(1)
def make_graph(kind: str, nodes: int, dtype: str) -> scipy.sparse.csr_array:
    """Undirected, with positive weights, no loops, and about DEGREE edges into each node."""
    rng = np.random.default_rng(0)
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
        ranks = nodes * rng.random((2, nodes * DEGREE // 2)) ** skew
        pairs = rng.permutation(nodes)[ranks.astype(int)]
    pairs = pairs[:, (pairs[0] != pairs[1]) & (pairs[1] < nodes)].astype(np.int32)
    weights = rng.uniform(0.5, 1.5, len(pairs[0])).astype(dtype)
    half = scipy.sparse.csr_array((weights, tuple(pairs)), (nodes, nodes))
    return half + half.T


def _graph(case: Case) -> scipy.sparse.csr_array:
    return make_graph(case["graph"], case["nodes"], case["dtype"])


def _normal(case: Case, **shapes: tuple[int, ...]) -> Inputs:
    """X has variance 1, and the weights keep it so."""
    rng, dtype = np.random.default_rng(1), case["dtype"]
    arrays = {"X": rng.standard_normal((case["nodes"], case["features"]), dtype)}
    for name, shape in shapes.items():
        arrays[name] = rng.standard_normal(shape, dtype) / math.sqrt(shape[0])
    return arrays


def _work(case: Case, flops: float, read: int, written: int) -> Work:
    """Given for each node: flops, and floats beside the matrix."""
    nodes, size = case["nodes"], np.dtype(case["dtype"]).itemsize
    return Work(
        flops=nodes * flops,
        read=nodes * (DEGREE * (4 + size) + read * size),
        written=nodes * written * size,
    )


def _tensors(case: Case, inputs: Inputs) -> list[Any]:
    torch = _peers.torch(case.workers)
    warnings.filterwarnings("ignore", "Sparse")
    A, *dense = inputs.values()
    matrix = torch.sparse_csr_tensor(A.indptr, A.indices, A.data, A.shape)
    return [torch, matrix, *map(torch.from_numpy, dense)]


def _edge_index(torch: Any, A: scipy.sparse.csr_array) -> Any:
    return torch.from_numpy(np.array(A.tocoo().coords[::-1], np.int64))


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
        parts = self.sample(result[self.rows]), self.totals(np.einsum("ij->i", result))
        return max(parts, key=lambda accuracy: accuracy.own)


class GraphConv(Operation):
    name = "graph_conv"
    title = "Graph convolution, A X W"
    # `outputs` of 0 is as many as there are features.
    keys = GRAPH_KEYS | {"features": integer(), "outputs": integer(0, minimum=0)} | DTYPE
    axes = "nodes", "features"

    def work(self, case: Case) -> Work:
        features, outputs = case["features"], case["outputs"] or case["features"]
        flops = 2 * (DEGREE * min(features, outputs) + features * outputs)
        return _work(case, flops, features, outputs)

    def inputs(self, case: Case) -> Inputs:
        shape = case["features"], case["outputs"] or case["features"]
        return {"A": _graph(case), **_normal(case, W=shape)}

    def check(self, case: Case, inputs: Inputs) -> Check:
        A, X, W = inputs.values()
        A, W, dtype = A.astype(np.float64), W.astype(np.float64), case["dtype"]
        rows = np.random.default_rng(0).integers(len(X), size=CHECKED_ROWS)
        rows[0] = np.diff(A.indptr).argmax()
        sources = np.unique(A[rows].indices)
        some, near = A[rows][:, sources], X[sources].astype(np.float64)
        sample = Expected(values=some @ near @ W, sums=some @ abs(near) @ abs(W), dtype=dtype)
        values, sums = (
            A @ np.einsum("nc,c->n", x, w.sum(axis=1)) for x, w in ((X, W), (abs(X), abs(W)))
        )
        return RowsCheck(
            shape=(len(X), W.shape[1]),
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

    def _ordered(self, gather: Any, A: Any, X: Any, W: Any) -> Call:
        if W.shape[1] > W.shape[0]:
            return Call(lambda: gather(A, X) @ W)
        return Call(lambda: gather(A, X @ W))

    def scipy(self, case: Case, inputs: Inputs) -> Call:
        return self._ordered(lambda A, X: A @ X, *inputs.values())

    def torch(self, case: Case, inputs: Inputs) -> Call:
        torch, *operands = _tensors(case, inputs)
        return self._ordered(torch.mm, *operands)

    def reduce(self, case: Case, inputs: Inputs) -> Call:
        torch, *operands = _tensors(case, inputs)
        return self._ordered(partial(torch.sparse.mm, reduce="sum"), *operands)

    def pyg(self, case: Case, inputs: Inputs) -> Call:
        from torch_geometric.nn import GCNConv

        _, A, X, W = _tensors(case, inputs)
        layer = GCNConv(*W.shape, normalize=False, bias=False).to(W.dtype)
        layer.lin.weight.copy_(W.T)
        return Call(partial(layer, X, A))


def _scipy_normalize(A: Any) -> Any:
    looped = A + scipy.sparse.diags_array((A.diagonal() == 0).astype(A.dtype))
    scales = scipy.sparse.diags_array(looped.sum(axis=1) ** -0.5)
    return scales @ looped @ scales


def _scipy_normalize_in_place(A: Any) -> Any:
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
        return _work(case, 3 * DEGREE, 0, 2 * DEGREE)

    def inputs(self, case: Case) -> Inputs:
        return {"A": _graph(case)}

    def check(self, case: Case, inputs: Inputs) -> Check:
        probe = np.random.default_rng(0).uniform(1, 2, case["nodes"])
        A = inputs["A"].astype(np.float64)
        scales = (A.sum(axis=1) + 1) ** -0.5
        product = scales * (A @ (scales * probe) + scales * probe)
        return MatrixCheck(
            probe=probe,
            product=Expected(values=product, sums=product, dtype=case["dtype"]),
            output_shape=probe.shape,
        )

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

        torch, A = _peers.torch(case.workers), inputs["A"]
        edges, weights = _edge_index(torch, A), torch.from_numpy(A.data)
        return Call(partial(gcn_norm, edges, weights, case["nodes"]), collect=collect)


class GraphAttention(Operation):
    name = "graph_attention"
    title = "Graph attention"
    keys = GRAPH_KEYS | {"features": integer(), "heads": integer(8)} | DTYPE
    axes = "nodes", "features"

    def validate(self, case: Case) -> None:
        if case["features"] % case["heads"]:
            raise ValueError("the heads must share the features equally")

    def work(self, case: Case) -> Work:
        features = case["features"]
        return _work(case, 2 * features * (features + DEGREE + 1), features, features)

    def footprint(self, case: Case) -> int:
        return 12 * self.work(case).read

    def inputs(self, case: Case) -> Inputs:
        head = case["heads"], case["features"] // case["heads"]
        dense = _normal(case, W=(case["features"], *head), a_source=head, a_target=head)
        return {"A": _graph(case), **dense}

    def check(self, case: Case, inputs: Inputs) -> Check:
        A, X, W, a_source, a_target = (value.astype(np.float64) for value in inputs.values())
        edges, values, sums = (A + scipy.sparse.eye_array(len(X))).tocoo(), [], []
        for head, weights in enumerate(W.swapaxes(0, 1)):
            mixed = X @ weights
            scores = (mixed @ a_target[head])[edges.row] + (mixed @ a_source[head])[edges.col]
            edges.data = np.exp(np.maximum(scores, 0.2 * scores))
            totals = edges.sum(axis=1)[:, None]
            values.append(edges @ mixed / totals)
            sums.append(edges @ (abs(X) @ abs(weights)) / totals)
        return Expected(values=np.hstack(values), sums=np.hstack(sums), dtype=case["dtype"])

    def call(self, case: Case, inputs: Inputs, method: str) -> Call:
        return Call(partial(fastconv.graph.gat, *inputs.values(), workers=case.workers))

    def peers(self) -> list[Backend]:
        return [
            Backend("pyg", self.pyg, note="GATConv on an edge list, without bias or gradients.")
        ]

    def pyg(self, case: Case, inputs: Inputs) -> Call:
        from torch_geometric.nn import GATConv

        torch, _, X, W, a_source, a_target = _tensors(case, inputs)
        layer = GATConv(len(W), W.shape[2], W.shape[1], bias=False).to(W.dtype)
        layer.lin.weight.copy_(W.flatten(1).T)
        layer.att_src.copy_(a_source)
        layer.att_dst.copy_(a_target)
        return Call(partial(layer, X, _edge_index(torch, inputs["A"])))


OPERATIONS = [GraphConv(), GraphNormalize(), GraphAttention()]
