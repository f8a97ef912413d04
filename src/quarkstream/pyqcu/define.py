"""The slots of PyQCU's three control tensors, and a ready-made set of them."""

from typing import Any

import torch

from quarkstream.errors import InputError
from quarkstream.lattice import world
from quarkstream.pyqcu.tools import give_grid_size

_PARAMS_SIZE_, _ARGV_SIZE_, _SET_PTRS_SIZE_, _MG_PARAMS_SIZE_, _DATA_TYPE_SIZE_, _LAT_P_ = 55, 7, 100, 8, 10, 2

# params
_LAT_X_, _LAT_Y_, _LAT_Z_, _LAT_T_, _LAT_XYZT_, _GRID_X_, _GRID_Y_, _GRID_Z_, _GRID_T_ = range(9)
_PARITY_, _NODE_RANK_, _NODE_SIZE_, _DAGGER_, _MAX_ITER_, _DATA_TYPE_, _SET_INDEX_, _SET_PLAN_ = range(9, 17)
_MG_NUM_LEVEL_, _MG_LEVEL_INDEX_ = 17, 18
_MG_LEVEL1_E_, _MG_LEVEL1_X_, _MG_LEVEL1_Y_, _MG_LEVEL1_Z_, _MG_LEVEL1_T_ = range(19, 24)
_MG_LEVEL1_MAX_ITER_, _MG_LEVEL1_DATA_TYPE_, _MG_LEVEL1_NUM_RESTART_ = range(24, 27)
_MG_LEVEL2_E_, _MG_LEVEL2_X_, _MG_LEVEL2_Y_, _MG_LEVEL2_Z_, _MG_LEVEL2_T_ = range(27, 32)
_MG_LEVEL2_MAX_ITER_, _MG_LEVEL2_DATA_TYPE_, _MG_LEVEL2_NUM_RESTART_ = range(32, 35)
_MG_LEVEL3_E_, _MG_LEVEL3_X_, _MG_LEVEL3_Y_, _MG_LEVEL3_Z_, _MG_LEVEL3_T_ = range(35, 40)
_MG_LEVEL3_MAX_ITER_, _MG_LEVEL3_DATA_TYPE_, _MG_LEVEL3_NUM_RESTART_ = range(40, 43)
_MG_LEVEL4_E_, _MG_LEVEL4_X_, _MG_LEVEL4_Y_, _MG_LEVEL4_Z_, _MG_LEVEL4_T_ = range(43, 48)
_MG_LEVEL4_MAX_ITER_, _MG_LEVEL4_DATA_TYPE_, _MG_LEVEL4_NUM_RESTART_ = range(48, 51)
_VERBOSE_, _SEED_, _TEST_IN_CPU_, _MG_USE_GCR_ = range(51, 55)

# argv
_MASS_, _ATOL_, _SIGMA_, _MG_LEVEL1_ATOL_, _MG_LEVEL2_ATOL_, _MG_LEVEL3_ATOL_, _MG_LEVEL4_ATOL_ = range(7)

# The values of params[_DATA_TYPE_] and params[_SET_PLAN_]
_LAT_C16_, _LAT_C32_, _LAT_C64_, _LAT_C128_, _LAT_C256_ = range(5)
_LAT_R8_, _LAT_R16_, _LAT_R32_, _LAT_R64_, _LAT_R128_ = range(5, 10)
_SET_PLAN_N_2_, _SET_PLAN_N_1_, _SET_PLAN0_, _SET_PLAN1_, _SET_PLAN2_ = range(-2, 3)

_DTYPES = {
    _LAT_C32_: torch.complex32,
    _LAT_C64_: torch.complex64,
    _LAT_C128_: torch.complex128,
    _LAT_R16_: torch.float16,
    _LAT_R32_: torch.float32,
    _LAT_R64_: torch.float64,
}


def dtype(_data_type_: Any = _LAT_C64_) -> torch.dtype:
    """The torch type of a code, which is a number or a tensor of one entry."""
    if int(_data_type_) not in _DTYPES:
        raise InputError(f"torch has no type for data type {int(_data_type_)}")
    return _DTYPES[int(_data_type_)]


def epytd(torch_dtype: torch.dtype) -> torch.Tensor:
    """The code of a torch type, in a tensor of one entry."""
    for code, candidate in _DTYPES.items():
        if candidate == torch_dtype:
            return torch.tensor([code], dtype=torch.int32, device="cpu")
    raise InputError(f"there is no data type for {torch_dtype}")


def lat_shape(params: torch.Tensor) -> list[int]:
    """The site axes of a field: X, Y, Z, T/2."""
    x, y, z, t = params[:_LAT_XYZT_].tolist()
    return [x, y, z, t // _LAT_P_]


rank, size = world().rank, world().size

params = torch.zeros(_PARAMS_SIZE_, dtype=torch.int32, device="cpu")
params[: _GRID_T_ + 1] = params.new_tensor([32, 32, 32, 32, 32**4, *give_grid_size()])
params[_NODE_RANK_], params[_NODE_SIZE_] = rank, size
params[_MAX_ITER_], params[_DATA_TYPE_], params[_VERBOSE_], params[_SEED_] = 1000, _LAT_C64_, 1, 42

argv = torch.zeros(_ARGV_SIZE_, dtype=torch.float32, device="cpu")
argv[_MASS_], argv[_ATOL_], argv[_SIGMA_] = -3.5, 1e-9, 0.1

set_ptrs = torch.zeros(_SET_PTRS_SIZE_, dtype=torch.int64, device="cpu")
