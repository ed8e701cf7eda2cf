import numpy as np
import pytest
import scipy.sparse
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from fastconv import graph
from fastconv.torch import graph_conv, graphs

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
A = scipy.sparse.random_array((7, 9), density=0.3, rng=0, format="csr")
DENSE = torch.from_numpy(A.toarray())
X, W = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(9, 4), (4, 3)])
FORMS = {
    "csr": lambda: A,
    "coo": A.tocoo,
    "lil": A.tolil,
    "array": A.toarray,
    "tensor": DENSE.clone,
    "tensor-coo": lambda: DENSE.to_sparse() / 2 + DENSE.to_sparse() / 2,
    "tensor-csr": DENSE.to_sparse_csr,
    "tensor-csc": DENSE.to_sparse_csc,
}


@pytest.mark.parametrize("form", FORMS)
def test_values_and_gradients(form):
    matrix = FORMS[form]()
    assert_close(graph_conv(matrix, X, W), DENSE @ X @ W)
    assert_close(graph_conv(matrix, X.float()), (DENSE @ X).float())
    for inputs in (X, W), (X,):
        assert gradcheck(lambda *given: graph_conv(matrix, *given), inputs, fast_mode=True)
        assert gradgradcheck(lambda *given: graph_conv(matrix, *given), inputs, fast_mode=True)


def test_opcheck():
    torch.library.opcheck(graphs.propagate, (X, W, False, *graphs._parts(A)))


def test_what_we_cannot_serve_goes_to_pytorch():
    dense = DENSE.clone().requires_grad_()
    graph_conv(dense.to_sparse(), X, W).sum().backward()
    assert_close(dense.grad, (X @ W).sum(1) * (DENSE != 0))
    with torch.autocast("cpu"):
        y = graph_conv(A, X.float(), W.float())
    assert_close(y, (DENSE @ X @ W).bfloat16(), atol=0.05, rtol=0.05)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"A has shape \(9, 7\) and X has shape \(9, 4\)"):
        graph_conv(A.T, X, W)
    with pytest.raises(ValueError, match="W"):
        graph_conv(A, X, W.T)
    with pytest.raises(TypeError, match="must be tensors"):
        graph_conv(A, np.ones((9, 4)), W)
    with pytest.raises(TypeError, match="not list"):
        graph_conv([A], X, W)


def test_a_gcn_trains_to_the_same_loss_as_pytorch_geometric():
    GCNConv = pytest.importorskip("torch_geometric.nn").GCNConv
    edges = torch.randint(200, (2, 900))
    edges = edges[:, edges[0] != edges[1]]
    x, labels = torch.randn(200, 12), torch.randint(3, (200,))
    one, two = GCNConv(12, 16, bias=False), GCNConv(16, 3, bias=False)
    weights = [layer.lin.weight.detach().T.clone().requires_grad_() for layer in (one, two)]
    matrix = graph.normalize(graph.adjacency(edges.numpy(), 200))

    def losses(model, parameters):
        optimizer = torch.optim.Adam(parameters, 0.03)
        for _ in range(40):
            optimizer.zero_grad()
            (loss := torch.nn.functional.cross_entropy(model(), labels)).backward()
            optimizer.step()
            yield loss.item()

    theirs = losses(lambda: two(one(x, edges).relu(), edges), [one.lin.weight, two.lin.weight])
    ours = losses(
        lambda: graph_conv(matrix, graph_conv(matrix, x, weights[0]).relu(), weights[1]), weights
    )
    assert (ours := list(ours)) == pytest.approx(list(theirs), rel=1e-4)
    assert ours[-1] < 0.9 * ours[0]
