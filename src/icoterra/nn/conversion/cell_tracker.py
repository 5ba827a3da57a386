"""A proof, operator by operator, that everything between a network's kernels treats all cells alike.

Such operations are right on stacked faces. Any other, such as a flip, a crop or a position embedding, is refused.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from icoterra.errors import InputError
from icoterra.nn.conversion.cell_axes import (
    CellAxis,
    PositionError,
    find_dims,
    get_step_within_dim,
    is_constant_along,
    move_axis,
)
from icoterra.nn.conversion.dry_run import bind_operator_arguments
from icoterra.nn.conversion.levels import Pair, find_level
from icoterra.nn.conversion.operator_rules import FACTORIES, MATRIX_PRODUCTS, RESHAPES, Operands, find_rule


class CellTracker(TorchDispatchMode):
    """Follows the cell axes of tensors on the meta device. Operators that mix them with real tensors run there too."""

    def __init__(self, layout_shapes: Sequence[Pair]) -> None:
        super().__init__()
        self._layout_shapes = layout_shapes
        self._tensors: list[Tensor] = []  # keeps the ids below unique
        self._axes: dict[int, frozenset[CellAxis]] = {}
        self._forbidden: dict[int, str] = {}
        self._is_suspended = False

    def get_axes(self, x: Tensor) -> frozenset[CellAxis]:
        """Return the cell axes of `x`: none for weights and pooled features, and two for attention scores."""
        return self._axes.get(id(x), frozenset())

    def is_activation(self, x: Tensor) -> bool:
        """Return whether the last two dimensions of `x` are the cells of a level, in their layout."""
        has_layout = x.ndim >= 2 and find_level(x.shape[-2:], self._layout_shapes) is not None
        return has_layout and self.get_axes(x) == {CellAxis(x.shape[-2] * x.shape[-1], 1)}

    def mark_activation(self, x: Tensor) -> None:
        """Record that the last two dimensions of `x` are cells, if they have the size of a level."""
        if x.ndim >= 2 and find_level(x.shape[-2:], self._layout_shapes) is not None:
            self._set_axes(x, frozenset([CellAxis(x.shape[-2] * x.shape[-1], 1)]))

    def forbid_use(self, x: Tensor, description: str) -> None:
        """Refuse any operator that reads `x`."""
        self._tensors.append(x)
        self._forbidden[id(x)] = description

    def check_use(self, x: Tensor, reader: str) -> None:
        if id(x) in self._forbidden:
            raise InputError(f"{reader} reads {self._forbidden[id(x)]}.")

    @contextmanager
    def suspend_tracking(self) -> Iterator[None]:
        self._is_suspended = True
        try:
            yield
        finally:
            self._is_suspended = False

    def _set_axes(self, x: Tensor, axes: frozenset[CellAxis]) -> None:
        self._tensors.append(x)
        self._axes[id(x)] = axes

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        inputs = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        has_meta_input = any(tensor.is_meta for tensor in inputs)
        if has_meta_input and name in ("_local_scalar_dense", "equal"):
            raise InputError("It branches on the values of a tensor, so its other branches cannot be checked.")
        output = _run_on_meta(func, args, kwargs) if has_meta_input else func(*args, **kwargs)
        outputs = [value for value in tree_leaves(output) if isinstance(value, Tensor)]
        if self._is_suspended or not outputs:
            return output
        for tensor in inputs:
            self.check_use(tensor, f"The operation {name}")
        if name in FACTORIES:
            self.mark_activation(outputs[0])  # constants and noise treat all cells alike
        elif any(map(self.get_axes, inputs)):
            try:
                self._propagate_axes(func, bind_operator_arguments(func, args, kwargs), inputs[0], outputs)
            except PositionError as error:
                raise InputError(f"The operation {name} {error}.") from None
        elif name in ("expand", "repeat") and all(size == 1 for size in inputs[0].shape[-2:]):
            self.mark_activation(outputs[0])
        return output

    def _propagate_axes(
        self, operator: Any, arguments: dict[str, Any], first_input: Tensor, outputs: list[Tensor]
    ) -> None:
        name = operator.overloadpacket.__name__
        if name in RESHAPES and outputs[0].numel() == first_input.numel():
            self._set_axes(outputs[0], self.get_axes(first_input))
            return
        if (rule := find_rule(operator)) is None:
            raise PositionError("has no spherical counterpart")
        for output in outputs[:1] if "_norm" in name else outputs:  # a norm also returns its statistics
            operands = rule(arguments, output)
            if name in MATRIX_PRODUCTS:
                self._check_contraction(operands[0][0], operands[1][0])
            mapped_ids = {id(tensor) for tensor, _ in operands}
            for value in tree_leaves(arguments):
                if isinstance(value, Tensor) and self.get_axes(value) and id(value) not in mapped_ids:
                    raise PositionError("takes cells as its weights or indices")
            self._set_axes(output, self._move_axes(operands, output))
        if name in ("max", "min") and len(self.get_axes(outputs[-1])) < len(self.get_axes(first_input)):
            for indices in outputs[1:]:
                self.forbid_use(indices, "the position of an extreme cell among the stacked faces")

    def _move_axes(self, operands: Operands, output: Tensor) -> frozenset[CellAxis]:
        axes_by_operand: dict[int, set[CellAxis]] = {id(tensor): set() for tensor, _ in operands}
        for tensor, dim_map in operands:
            moved = (move_axis(axis, tensor.shape, dim_map, output.shape) for axis in self.get_axes(tensor))
            axes_by_operand[id(tensor)].update(axis for axis in moved if axis is not None)
        output_axes = frozenset().union(*axes_by_operand.values())
        for axis in output_axes:
            dims = find_dims(axis, output.shape)
            for tensor, dim_map in operands:
                if axis not in axes_by_operand[id(tensor)] and not is_constant_along(tensor, dim_map, dims):
                    raise PositionError(
                        "combines the cells with a tensor that varies over rows or columns, such as a position "
                        "embedding. Pass such fields as input channels"
                    )
        return output_axes

    def _check_contraction(self, left: Tensor, right: Tensor) -> None:
        """A matrix product may sum over cells only if both factors have the same cells there, as in attention."""
        left_axes, right_axes = (
            {
                (axis.cell_count, get_step_within_dim(axis, factor.shape))
                for axis in self.get_axes(factor)
                if dim in find_dims(axis, factor.shape)
            }
            for factor, dim in ((left, left.ndim - 1), (right, right.ndim - 2))
        )
        if left_axes != right_axes:
            raise PositionError(
                "weights cells by their position. First pool over all cells, as AdaptiveAvgPool2d(1) does"
            )


def _run_on_meta(operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.to("meta"), (args, kwargs))
    return operator(*args, **(kwargs | {"device": "meta"} if kwargs.get("device") else kwargs))
