"""A filter's tasks as an expression, for Dask's query planning, which may rename the inputs."""

from typing import Any

from dask.array._array_expr._expr import ArrayExpr


class Filtered(ArrayExpr):
    _parameters = ["layer"]  # noqa: RUF012 (as in Dask); the arrays follow

    @property
    def chunks(self) -> tuple:
        return self.operand("layer").chunks

    @property
    def _meta(self) -> Any:
        return self.operand("layer").meta

    def _layer(self) -> dict:
        return self.operand("layer").tasks(self._name, *(x._name for x in self.operands[1:]))
