"""Points in space: x, y and z, and then any other values, such as an intensity or a colour."""

from tql.storage.columns.types import FLOAT32
from tql.storage.errors import SampleError
from tql.storage.htypes.htype import Htype
from tql.storage.schema import TensorSpec


class PointCloud(Htype):
    name = "point_cloud"
    default_dtype = FLOAT32
    kinds = ("int", "uint", "float")
    shapes = ((None, None),)

    def shape_hint(self, spec: TensorSpec) -> tuple[int, ...]:
        return spec.first_shape or (0, 3)

    def check_shape(self, spec: TensorSpec, shape: tuple[int, ...]) -> TensorSpec:
        if len(shape) != 2 or shape[1] < 3:
            raise SampleError(f"a point cloud has the shape (points, 3 or more), not {shape}")
        return spec
