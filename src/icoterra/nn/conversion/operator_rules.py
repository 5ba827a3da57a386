"""For each ATen operator that may touch cells: where the dimensions of its operands go in its output.

This is an allowlist. An operator without a rule is refused.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from icoterra.nn.conversion.cell_axes import POSITIONAL, REDUCED, DimMap

Arguments = dict[str, Any]
Operands = list[tuple[Tensor, DimMap]]
Rule = Callable[[Arguments, Tensor], Operands]

RESHAPES = {"view", "_unsafe_view", "reshape", "squeeze", "squeeze_", "unsqueeze", "unsqueeze_", "alias", "detach"}
FACTORIES = {"zeros", "ones", "full", "empty", "rand", "randn", "new_zeros", "new_ones", "new_full", "new_empty"}
MATRIX_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
# Pointwise or broadcasting operators that PyTorch does not tag as pointwise, without the suffix of in-place forms.
_POINTWISE = """
    _to_copy copy clone expand repeat fill zero bernoulli normal uniform native_dropout empty_like zeros_like ones_like
    full_like rand_like randn_like _prelu_kernel elu celu gelu hardsigmoid hardswish hardtanh leaky_relu mish softplus
    silu threshold log_sigmoid_forward rrelu_with_noise masked_fill where floor_divide cat slice split split_with_sizes
    unsafe_split
"""


def _map_pointwise(arguments: Arguments, output: Tensor) -> Operands:
    """Slices, splits and concatenations also fit, because `move_axis` refuses any that changes the cells' size."""
    tensors = [value for value in tree_leaves(arguments) if isinstance(value, Tensor)]
    return [(tensor, range(output.ndim - tensor.ndim, output.ndim)) for tensor in tensors]


def _get_input(arguments: Arguments) -> Tensor:
    return next(iter(arguments.values()))


def _get_dims(arguments: Arguments) -> list[int]:
    """Return the argument `dim` or `dims` as non-negative numbers. Without one, all dimensions."""
    dim_count = _get_input(arguments).ndim
    dims = arguments.get("dim", arguments.get("dims"))
    return [dim % dim_count for dim in ([dims] if isinstance(dims, int) else dims or range(dim_count))]


def _mark_dims(x: Tensor, dims: Iterable[int], marker: int, output: Tensor) -> Operands:
    """Mark `dims` of `x`. The others keep their order in `output`, which may have dropped the marked ones."""
    marked = set(dims)
    kept = [dim for dim in range(x.ndim) if dim not in marked or output.ndim == x.ndim]
    return [(x, [marker if dim in marked else kept.index(dim) for dim in range(x.ndim)])]


def _map_reduction(arguments: Arguments, output: Tensor) -> Operands:
    return _mark_dims(_get_input(arguments), _get_dims(arguments), REDUCED, output)


def _map_positional(arguments: Arguments, output: Tensor) -> Operands:
    return _mark_dims(_get_input(arguments), _get_dims(arguments), POSITIONAL, output)


def _map_normalization(x: Tensor, dims: Iterable[int], output: Tensor) -> Operands:
    """A normalisation is a reduction over `dims` and then a pointwise operation."""
    return [*_mark_dims(x, dims, REDUCED, output), (x, range(x.ndim))]


def _map_softmax(arguments: Arguments, output: Tensor) -> Operands:
    return _map_normalization(_get_input(arguments), _get_dims(arguments), output)


def _map_layer_norm(arguments: Arguments, output: Tensor) -> Operands:
    x = _get_input(arguments)
    dims = range(x.ndim - len(arguments["normalized_shape"]), x.ndim)
    if arguments["weight"] is None and arguments.get("bias") is None:
        return _map_normalization(x, dims, output)
    return _mark_dims(x, dims, POSITIONAL, output)


def _map_channel_operation(arguments: Arguments, output: Tensor) -> Operands:
    return _mark_dims(_get_input(arguments), [1], POSITIONAL, output)


def _map_group_norm(arguments: Arguments, output: Tensor) -> Operands:
    x = _get_input(arguments)
    return [*_map_channel_operation(arguments, output), *_mark_dims(x, range(1, x.ndim), REDUCED, output)]


def _map_convolution(arguments: Arguments, output: Tensor) -> Operands:
    """A convolution that was not intercepted, such as `Conv1d` on flattened cells, must be pointwise along them."""
    x = _get_input(arguments)
    is_pointwise = set(arguments["stride"]) == {1} and not any(arguments["padding"])
    dims = [dim for dim in range(1, x.ndim) if dim == 1 or arguments["weight"].shape[dim] > 1 or not is_pointwise]
    return _mark_dims(x, dims, POSITIONAL, output)


def _map_padding(arguments: Arguments, output: Tensor) -> Operands:
    x = _get_input(arguments)
    dims = [x.ndim - 1 - index // 2 for index, width in enumerate(arguments["pad"]) if width]
    return _mark_dims(x, dims, POSITIONAL, output)


def _map_permutation(arguments: Arguments, output: Tensor) -> Operands:
    x = _get_input(arguments)
    order = list(range(x.ndim))
    if "dims" in arguments:
        order = _get_dims(arguments)
    else:
        first, second = arguments.get("dim0", 0), arguments.get("dim1", -1)
        order[first], order[second] = order[second], order[first]
    return [(x, [order.index(dim) for dim in range(x.ndim)])]


def _map_stack(arguments: Arguments, output: Tensor) -> Operands:
    dim_map = [dim for dim in range(output.ndim) if dim != arguments["dim"] % output.ndim]
    return [(tensor, dim_map) for tensor in arguments["tensors"]]


def _map_indexing(arguments: Arguments, output: Tensor) -> Operands:
    x = _get_input(arguments)
    dims = [dim for dim, index in enumerate(arguments["indices"]) if index is not None]
    is_simple = len(dims) == 1 and arguments["indices"][dims[0]].ndim == 1
    return _mark_dims(x, dims if is_simple else range(x.ndim), POSITIONAL, output)


def _map_matrix_product(arguments: Arguments, output: Tensor) -> Operands:
    *addends, left, right = [value for value in arguments.values() if isinstance(value, Tensor)]
    *batch, row, column = range(output.ndim)
    factors: Operands = [(left, [*batch, row, REDUCED]), (right, [*batch, REDUCED, column])]
    return factors + _map_pointwise({"addends": addends}, output)


_NAMES_BY_RULE: dict[Rule, str] = {
    _map_pointwise: _POINTWISE,
    _map_reduction: "sum nansum mean amax amin max min var std var_mean std_mean logsumexp linalg_vector_norm any all",
    _map_positional: "select unbind index_select cumsum flip roll glu sort topk argmax argmin",
    _map_softmax: "_softmax _log_softmax _safe_softmax",
    _map_layer_norm: "native_layer_norm _fused_rms_norm",
    _map_channel_operation: "native_batch_norm _native_batch_norm_legit channel_shuffle",
    _map_group_norm: "native_group_norm",
    _map_convolution: "convolution",
    _map_padding: "constant_pad_nd",
    _map_permutation: "permute transpose t",
    _map_stack: "stack",
    _map_indexing: "index",
    _map_matrix_product: " ".join(MATRIX_PRODUCTS),
}
_RULES = {name: rule for rule, names in _NAMES_BY_RULE.items() for name in names.split()}


def find_rule(operator: Any) -> Rule | None:
    """Return the function that maps the operands of the ATen `operator`, or None if it has none."""
    if torch.Tag.pointwise in operator.tags:
        return _map_pointwise
    name = operator.overloadpacket.__name__
    is_in_place_pointwise = _RULES.get(name.removesuffix("_")) is _map_pointwise
    return _map_pointwise if is_in_place_pointwise else _RULES.get(name)
