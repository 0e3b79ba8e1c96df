"""Arrays in, arrays out.

Each operation has one file stem in every back end, and its reference states the contract. Kernels
check nothing and track no gradients: tensors are contiguous and on one device, ids are in range,
and each id array is int32 or int64. Callers outside this package import from here, or use
``dispatch.dispatched`` for an operation of their own.
"""

from khop.kernels.dispatch import dispatched
from khop.kernels.reference import compress as _compress
from khop.kernels.reference import gather as _gather
from khop.kernels.reference import permutation as _permutation
from khop.kernels.reference import pick as _pick
from khop.kernels.reference import relabel as _relabel
from khop.kernels.reference import sddmm as _sddmm
from khop.kernels.reference import slicing as _slicing
from khop.kernels.reference import softmax as _softmax
from khop.kernels.reference import spmm as _spmm
from khop.kernels.reference import spmm_backward as _backward
from khop.kernels.reference import spmm_extreme as _extreme

compress_edges = dispatched(_compress.compress_edges)
expand_edges = dispatched(_compress.expand_edges)
count_ids = dispatched(_compress.count_ids)
copy_ids = dispatched(_compress.copy_ids)
gather_rows = dispatched(_gather.gather_rows)
put_rows = dispatched(_gather.put_rows)
is_permutation = dispatched(_permutation.is_permutation)
pick_uniform = dispatched(_pick.pick_uniform)
relabel_ids = dispatched(_relabel.relabel_ids)
sddmm_coo = dispatched(_sddmm.sddmm_coo)
sddmm_row_dot = dispatched(_sddmm.sddmm_row_dot)
slice_rows = dispatched(_slicing.slice_rows)
row_softmax = dispatched(_softmax.row_softmax)
spmm_sum = dispatched(_spmm.spmm_sum)
spmm_backward = dispatched(_backward.spmm_backward)
spmm_select = dispatched(_extreme.spmm_select)
take_winners = dispatched(_extreme.take_winners)
add_to_winners = dispatched(_extreme.add_to_winners)
