"""PyTorch Geometric's layers, given the same weights."""

import numpy as np
import pytest

from fastconv import graph
from tests.graph.samples import normal, random_matrix

torch = pytest.importorskip("torch")
layers = pytest.importorskip("torch_geometric.nn")


@pytest.fixture(params=["karate club", "directed", "undirected"])
def network(request):
    """Edges, weights, features, and our matrix of them."""
    rng = np.random.default_rng(0)
    if request.param == "karate club":
        networkx = pytest.importorskip("networkx")
        A = networkx.to_scipy_sparse_array(networkx.karate_club_graph())
    else:
        A = random_matrix(rng, 200, density=0.05)
    A = (A + A.T if request.param == "undirected" else A).tocoo()
    edges, weights = torch.tensor(np.array(A.coords, np.int64)), torch.tensor(A.data).float()
    X = torch.tensor(normal(rng, (A.shape[0], 13))[0])
    torch.manual_seed(0)
    with torch.no_grad():
        yield edges, weights, X, graph.adjacency(edges, len(X), weights)


def test_gcn(network):
    edges, weights, X, A = network
    layer = layers.GCNConv(13, 7, bias=False)
    np.testing.assert_allclose(
        graph.gcn(A, X, layer.lin.weight.detach().T), layer(X, edges, weights), atol=1e-5
    )


@pytest.mark.parametrize("concat", [True, False])
@pytest.mark.parametrize("loops", [True, False])
def test_gat(network, concat, loops):
    edges, _, X, A = network
    layer = layers.GATConv(13, 8, 8, concat, add_self_loops=loops, bias=False)
    W, source, target = (p.detach() for p in (layer.lin.weight, layer.att_src, layer.att_dst))
    result, matrices = graph.gat(
        A,
        X,
        W.T.reshape(13, 8, 8),
        source[0],
        target[0],
        concat=concat,
        self_loops=loops,
        return_attention=True,
    )
    expected, (pairs, attention) = layer(X, edges, return_attention_weights=True)
    np.testing.assert_allclose(result, expected, atol=1e-5)
    sources, targets = pairs.numpy()
    np.testing.assert_allclose([m[targets, sources] for m in matrices], attention.T, atol=1e-6)
